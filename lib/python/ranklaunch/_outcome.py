"""Turns the launcher's report of a failed job into an exception."""

from __future__ import annotations

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from typing import Any

from . import _parcel
from ._command import Command
from ._errors import LaunchError, ProcessExitedException, ProcessRaisedException

# The root causes that are a rank's own end, rather than a decision of the launcher.
_RANK_REASONS = ("exception", "exit", "signal", "out_of_memory", "peer_lost", "suspect")


class Report:
    """Where `--report` goes: the caller's file, or one that needs no removing."""

    def __init__(self, chosen: Any) -> None:
        self._file: Any = None
        self.fds: list[int] = []
        if chosen is not None:
            self.path = os.path.abspath(os.fsdecode(chosen))
        elif os.path.exists("/proc/self/fd"):
            self._file = _parcel.nameless_file()
            self.fds = [self._file.fileno()]
            self.path = f"/proc/self/fd/{self.fds[0]}"
        else:
            import tempfile

            self._file = tempfile.TemporaryDirectory(prefix="ranklaunch-")
            self.path = os.path.join(self._file.name, "report.json")

    def __enter__(self) -> Report:
        return self

    def __exit__(self, *details: object) -> None:
        if self._file is not None:
            self._file.__exit__(*details)

    def read(self) -> dict[str, Any]:
        """Empty if the launcher was killed before it could write one."""
        import json

        if not os.path.isfile(self.path):
            return {}
        try:
            with open(self.path, "rb") as file:
                return dict(json.load(file))
        except (OSError, ValueError):
            return {}


def refusal(command: Command) -> LaunchError:
    """For options too bad for a report. The cause went to a standard error that we cannot read."""
    argv = command.argv(0, dry_run=True)
    again = subprocess.run(argv, env=command.env, pass_fds=command.fds, capture_output=True)
    reason = again.stderr.decode(errors="replace").strip() if again.returncode == 2 else ""
    return LaunchError(reason or _describe_end(2), 2)


def failure(
    status: int, report: Mapping[str, Any], pids: Sequence[int], tracebacks: Mapping[int, str]
) -> Exception:
    """`pids` are the last attempt's, by index, and `tracebacks` go by pid."""
    cause = report.get("root_cause") if report.get("exit_code") == status else None
    if not cause:
        return LaunchError(_describe_end(status), status)
    everyone = report["attempts"][-1]["ranks"] if report["attempts"] else []
    # A pid alone would not do: containers of one image count theirs alike.
    host = os.uname().nodename
    ranks = [rank for rank in everyone if rank["host"] == host and rank["pid"] in pids]
    note = ""
    if cause["reason"] == "suspect":
        # That rank did not fail, so the exception is that of one which missed it.
        note = f"Rank {cause['rank']} {cause['message']}\n"
        culprit = next((rank for rank in ranks if rank["pid"] in tracebacks), None)
    else:
        culprit = next((rank for rank in ranks if rank["rank"] == cause["rank"]), None)
    if cause["reason"] not in _RANK_REASONS or not culprit:
        return LaunchError(cause["message"], status, cause["reason"], cause["rank"])
    pid = culprit["pid"]
    index = pids.index(pid)
    number = culprit["signal"]
    code = -number if number else culprit["status"]
    name = _signal_name(number) if number else None
    if pid in tracebacks:
        heading = f"\n\n-- Process {index} terminated with the following error:\n"
        return ProcessRaisedException(heading + tracebacks[pid] + note, index, pid, code, name)
    message = f"process {index} terminated with " + (
        f"signal {name}" if name else f"exit code {code}"
    )
    if cause["reason"] == "out_of_memory":
        message += f": {cause['message']}"
    return ProcessExitedException(message, index, pid, code, name)


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return str(number)


def _describe_end(status: int) -> str:
    if status < 0:
        return f"the launcher was killed by signal {_signal_name(-status)}"
    return f"the launcher exited with status {status}; standard error has the reason"
