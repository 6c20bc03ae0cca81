"""Time and memory at ten times the usual ranks and output, to show that they grow linearly."""

import subprocess
import time
from pathlib import Path

from common import LAUNCH, print_table


def measure(ranks: int, work: str) -> tuple[float, float]:
    """Seconds until all ranks have done `work`, and the keeper's peak memory in MiB by then."""
    rank = ["sh", "-c", f"{work}; echo >&2; exec sleep 600"]
    command = [*LAUNCH, "-n", str(ranks), "--label", *rank]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as job:
        assert job.stderr
        for _ in range(ranks):
            job.stderr.readline()
        elapsed = time.perf_counter() - start
        keeper = int(Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text())
        peak = Path(f"/proc/{keeper}/status").read_text().partition("VmHWM:")[2].split()[0]
        job.terminate()
        job.stderr.read()
    return elapsed, int(peak) / 1024


def main() -> None:
    cases = {f"{ranks:,} ranks": (ranks, ":") for ranks in (40, 400, 4000)}
    for size in (100, 1000):
        cases[f"{4 * size:,} MB of output"] = (4, f"yes {'x' * 199} | head -c {size}000000")
    results = {name: measure(*case) for name, case in cases.items()}
    rows = [
        [name, f"{seconds:.2f} s", f"{mib:.1f} MiB"] for name, (seconds, mib) in results.items()
    ]
    print_table("Growth", ["", "time", "the keeper's peak memory"], rows)


if __name__ == "__main__":
    main()
