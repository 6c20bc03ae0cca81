"""How long a verdict takes, and what being ready to answer costs a healthy job."""

import statistics
import subprocess
import tempfile
from pathlib import Path

from common import BUILD, LAUNCH, medians, print_table

TRAIN = """
import os, pathlib, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(512, 512))
batch, times = torch.ones(256, 512), []
for step in range(600):
    start = time.perf_counter()
    model(batch).sum().backward()
    times.append(time.perf_counter() - start)
if dist.get_rank() == 0:
    threads = pathlib.Path("/proc/self/task").iterdir()
    ours = [one for one in threads if (one / "comm").read_text() == "launch-inspect\\n"]
    ran = sum(int((one / "schedstat").read_text().split()[0]) for one in ours) / 1e9
    print(sorted(times)[len(times) // 2], ran / sum(times))
dist.barrier()
os._exit(0)  # after DDP, gloo now and then aborts in the interpreter's own exit
"""


def report_verdict() -> None:
    rows = []
    for ranks in (64, 1024, 4096):
        command = [str(BUILD / "bench_verdict"), str(ranks)]
        runs = [subprocess.check_output(command).split() for _ in range(3)]
        seconds = statistics.median(float(run[0]) for run in runs)
        rows.append([ranks, f"{seconds * 1000:.0f} ms", int(runs[0][1])])
    print_table("From simulated ranks' results to the summary", ["ranks", "time", "lines"], rows)


def report_cost(script: Path) -> None:
    shares = []

    def step(inspect: str) -> float:
        command = [*LAUNCH, "--nproc", "2", "--inspect", inspect, str(script)]
        seconds, share = map(float, subprocess.check_output(command).split())
        shares.append(share)
        return seconds

    steps = medians({"none": lambda: step("none"), "auto": lambda: step("auto")}, 7)
    rows = [[way, f"{t * 1000:.2f} ms", f"{t / steps['none']:.3f}"] for way, t in steps.items()]
    print_table("A DDP step on 2 ranks", ["--inspect", "median", "ratio"], rows)
    print(f"\nThe thread that answers ran for at most {max(shares):.4%} of the training time.")


if __name__ == "__main__":
    report_verdict()
    with tempfile.TemporaryDirectory() as folder:
        train = Path(folder) / "train.py"
        train.write_text(TRAIN)
        report_cost(train)
