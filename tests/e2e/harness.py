"""Runs the real binary, and waits for events rather than for a guessed time."""

import os
import signal
import socket
import subprocess
import sys
import textwrap
import threading
import time
import uuid
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
LAUNCH = os.environ.get("LAUNCH_TEST_BINARY", str(ROOT / "build" / "launch"))
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
EXAMPLE = ROOT / "docs" / "examples" / "train.py"

# How long to wait for something that must happen. Only a failing test gets there.
PATIENCE = int(os.environ.get("LAUNCH_TEST_PATIENCE", "180"))

# Every process of a test inherits this variable, which is how survivors are found.
MARK = "E2E_TEST_MARK"
FOREIGN = ("PET_", "SLURM", "TORCHELASTIC_", "LAUNCH_", "OMP_", "MKL_", "GITHUB_", "NO_COLOR")


def require(condition, reason):
    """Skips a test whose dependency is missing, except in CI, where that is a failure."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def wait_until(condition, what="the condition"):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, (
            f"gave up waiting for {what() if callable(what) else what}"
        )
        time.sleep(0.005)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def process_state(pid):
    """The letter that ps shows, or None once the process is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except (OSError, IndexError):
        return None


class Job:
    """A running command whose output is collected as it comes."""

    def __init__(self, argv, **popen):
        popen.setdefault("stdin", subprocess.DEVNULL)
        popen.setdefault("stdout", subprocess.PIPE)
        popen.setdefault("stderr", subprocess.PIPE)
        popen.setdefault("start_new_session", True)
        self.process = subprocess.Popen([str(word) for word in argv], **popen)
        self.pid = self.process.pid
        self.stdout, self.stderr = bytearray(), bytearray()
        streams = [(self.process.stdout, self.stdout), (self.process.stderr, self.stderr)]
        self._readers = [
            threading.Thread(target=self._collect, args=pair, daemon=True)
            for pair in streams
            if pair[0]
        ]
        for reader in self._readers:
            reader.start()

    @staticmethod
    def _collect(stream, into):
        with stream:
            while chunk := stream.read1(1 << 20):
                into += chunk

    @property
    def out(self):
        return bytes(self.stdout).decode(errors="replace")

    @property
    def err(self):
        return bytes(self.stderr).decode(errors="replace")

    @property
    def status(self):
        return self.process.returncode

    def wait_for(self, text, count=1):
        """Waits until `text` has appeared `count` times, on either stream."""

        def seen():
            ended = not any(reader.is_alive() for reader in self._readers)
            found = self.out.count(text) + self.err.count(text) >= count
            assert found or not ended, f"ended without {text!r}:\n{self.out}\n{self.err}"
            return found

        wait_until(seen, lambda: f"{text!r} in:\n{self.out[-4000:]}\n{self.err[-4000:]}")
        return self

    def signal(self, number):
        self.process.send_signal(number)
        return self

    def wait(self, status=None):
        """Waits for the exit and the end of the output; checks the status if one is given."""
        try:
            self.process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            pytest.fail(f"the job did not end:\n{self.out[-4000:]}\n{self.err[-4000:]}")
        for reader in self._readers:
            reader.join(PATIENCE)
        assert status in (None, self.status), (
            f"status {self.status}, not {status}:\n{self.out[-4000:]}\n{self.err[-4000:]}"
        )
        return self


class Launcher:
    """Starts jobs in one test's folder, with a clean environment and a private TMPDIR."""

    def __init__(self, folder):
        self.folder = folder
        self.temp = folder / "tmp"
        self.temp.mkdir()
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(FOREIGN)}
        self.env.pop("PYTHONUNBUFFERED", None)
        self.env.update(
            {MARK: uuid.uuid4().hex, "TMPDIR": str(self.temp), "PYTHON_EXEC": sys.executable}
        )
        self.env["XDG_STATE_HOME"] = str(folder / "state")
        self.history = folder / "state" / "launch"
        self._jobs = []

    def write(self, source, name="job.py"):
        """Writes a script, executable if it starts with #!, and returns its path."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source).lstrip("\n"))
        if path.read_text().startswith("#!"):
            path.chmod(0o755)
        return path

    def start_command(self, *argv, env=None, **popen):
        """Starts any command. In `env`, None removes a variable."""
        merged = {k: str(v) for k, v in {**self.env, **(env or {})}.items() if v is not None}
        popen.setdefault("cwd", self.folder)
        self._jobs.append(Job(argv, env=merged, **popen))
        return self._jobs[-1]

    def start(self, *args, prefix=(), **options):
        return self.start_command(*prefix, LAUNCH, *args, **options)

    def run(self, *args, status=0, **options):
        return self.start(*args, **options).wait(status)

    def survivors(self):
        """The live processes that this test started, however they detached."""
        mark = f"{MARK}={self.env[MARK]}".encode()
        found = []
        for entry in filter(str.isdigit, os.listdir("/proc")):
            try:
                if mark in Path("/proc", entry, "environ").read_bytes():
                    found.append(int(entry))
            except OSError:
                continue
        return found

    def close(self):
        """Ends whatever the test left, and returns the pids of that."""
        left = self.survivors()
        for pid in left:
            try:
                os.kill(pid, signal.SIGKILL)
            except ProcessLookupError:
                continue
        for job in self._jobs:
            job.process.kill()
            job.process.wait()
        return left
