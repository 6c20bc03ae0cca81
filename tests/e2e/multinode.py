"""What the tests of many nodes share."""

import json
import os
import re
import signal

import pytest
from harness import free_port, require, wait_until
from rigs import hosts as hosts_rig

# A rank that says who it is and then stays, until a file tells it to end. It holds a lock on its
# number, so two ranks with one number cannot go unnoticed.
RANK = """
    import fcntl, json, os, pathlib, signal, socket, sys, time

    rank = os.environ["RANK"]
    if pathlib.Path(f"stubborn.{socket.gethostname()}").exists():
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    lock = open(f"lock.{os.environ['TORCHELASTIC_RUN_ID']}.{rank}", "w")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        pathlib.Path("overlap").touch()
    names = "RANK WORLD MASTER ROLE TORCHELASTIC_R LAUNCH_ CUDA_VISIBLE".split()
    facts = {k: v for k, v in os.environ.items() if any(name in k for name in names)}
    facts.update(pid=os.getpid(), host=socket.gethostname())
    os.write(1, f"up {json.dumps(facts)}\\n".encode())
    order = pathlib.Path(f"exit.{rank}")
    while not os.path.exists("done"):
        if order.exists() and (status := order.read_text()):
            order.unlink()
            print(f"last words of rank {rank}", file=sys.stderr)
            sys.exit(int(status))
        time.sleep(0.02)
"""

# Long enough for a loaded machine, short enough to wait for.
QUICK_HEARTBEAT = "keep_alive_interval=1.5,keep_alive_max_attempt=3"


def ranks(job):
    """What each rank of a launcher has said, oldest first."""
    return [json.loads(line) for line in re.findall(r"^up (\{.*\})\n", job.out, re.M)]


class Nodes:
    """Starts the launchers of one job, and follows its worlds."""

    def __init__(self, launch):
        self.launch = launch
        self.folder = launch.folder
        self.port = free_port()
        self.program = launch.write(RANK, "rank.py")
        self._seen = set()

    def start(self, *args, on=None, program=None, **options):
        prefix = on.enter if on else ()
        return self.launch.start(*args, *(program or [self.program]), prefix=prefix, **options)

    def static(self, rank, count, *args, **options):
        where = ["--master-addr", "127.0.0.1", "--master-port", self.port]
        return self.start("--nnodes", count, "--node-rank", rank, *where, *args, **options)

    def c10d(self, nnodes, *args, conf=None, host="127.0.0.1", **options):
        where = ["--rdzv-backend", "c10d", "--rdzv-endpoint", f"{host}:{self.port}"]
        conf = ["--rdzv-conf", conf] if conf else []
        return self.start("--nnodes", nnodes, *where, *conf, *args, **options)

    def world(self, *jobs, size=None):
        """Waits for a new world of just these launchers, and returns its ranks in their order."""

        def formed():
            newest = []
            for job in jobs:
                ended = job.process.poll() is not None and not (self.folder / "done").exists()
                assert not ended, f"a launcher ended:\n{job.wait().err}"
                fresh = [rank for rank in ranks(job) if rank["pid"] not in self._seen]
                newest.append(list({(r["host"], r["LOCAL_RANK"]): r for r in fresh}.values()))
            found = [r for own in newest for r in sorted(own, key=lambda r: int(r["RANK"]))]
            wanted = size or len(jobs)
            whole = sorted(int(rank["RANK"]) for rank in found) == list(range(wanted))
            return whole and all(r["WORLD_SIZE"] == str(wanted) for r in found) and found

        found = wait_until(formed, "a new world")
        self._seen.update(rank["pid"] for job in jobs for rank in ranks(job))
        return found

    def end_rank(self, rank, status):
        (self.folder / f"exit.{rank}").write_text(str(status))

    def finish(self, *jobs):
        (self.folder / "done").touch()
        for job in jobs:
            job.wait(0)
        assert not (self.folder / "overlap").exists(), "two ranks had one number"


def signal_node(job, *numbers):
    """Sends each signal to every process of the launcher."""
    with open(f"/proc/{job.pid}/task/{job.pid}/children") as children:
        # The keeper first: stopped, it would be woken and sent SIGHUP by its parent's death.
        pids = [*map(int, children.read().split()), job.pid]
    for number in numbers:
        for pid in pids:
            os.kill(pid, number)


def kill_node(job):
    """All at once, as when its machine fails."""
    signal_node(job, signal.SIGSTOP, signal.SIGKILL)


def column(world, name):
    return " ".join(rank[name] for rank in world)


@pytest.fixture
def nodes(launch):
    return Nodes(launch)


@pytest.fixture
def hosts(tmp_path_factory):
    require(not hosts_rig.obstacle(), hosts_rig.obstacle())
    with hosts_rig.Hosts(tmp_path_factory.mktemp("hosts"), 3) as rig:
        yield rig
