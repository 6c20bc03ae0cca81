"""What the benchmarks share: the programs under test, timing, and Markdown tables."""

import math
import os
import select
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
PEERS = os.environ.get("BENCH_PEERS", "")  # where scripts/bench has installed Python peers
LAUNCH = [str(BUILD / "launch")]
os.environ["PYTHON_EXEC"] = sys.executable
os.environ["TORCH_CPP_LOG_LEVEL"] = "ERROR"  # it warns of every connection where DNS is absent
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
FT_LAUNCHER = [sys.executable, "-m", "nvidia_resiliency_ext.fault_tolerance.launcher"]
FT_LAUNCHER += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:29400"]


def wall_time(command: Sequence[str], limit: float = 60) -> float:
    """Seconds from start to exit, with the output thrown away. Infinite for a run that hangs."""
    quiet = subprocess.DEVNULL
    start = time.perf_counter()
    # The input stays open: Hydra dies of SIGPIPE if it ends just after the ranks have.
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet) as run:
        exited = os.pidfd_open(run.pid)
        in_time = select.select([exited], [], [], limit)[0]
        elapsed = time.perf_counter() - start
        os.close(exited)
        if not in_time:
            print(f"hung, and was killed: {' '.join(command)}", file=sys.stderr)
            run.kill()
            return math.inf
    if run.returncode != 0:
        raise subprocess.CalledProcessError(run.returncode, command)
    return elapsed


def medians(measures: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Takes the measures in turn, so that a noisy moment falls on all of them alike."""
    samples: dict[str, list[float]] = {name: [] for name in measures}
    for _ in range(rounds):
        for name, measure in measures.items():
            samples[name].append(measure())
    return {name: statistics.median(values) for name, values in samples.items()}


def pss_mib(pids: Iterable[int]) -> float:
    """The memory of some processes, with each shared page split among its users."""
    lines = [line for pid in pids for line in Path(f"/proc/{pid}/smaps_rollup").open()]
    return sum(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n### {title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
