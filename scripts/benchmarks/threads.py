"""Training throughput of a CPU-heavy DDP job under three thread policies."""

import os
import statistics
import subprocess
import sys
import time
from functools import partial

from common import LAUNCH, TORCHRUN, print_table

SECONDS = 2.0
ROUNDS = 3


def train() -> None:
    """A rank. Prints the job's steps a second."""
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    layers = [layer for _ in range(4) for layer in (torch.nn.Linear(512, 512), torch.nn.GELU())]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
    batch = torch.randn(256, 512)

    def steps_a_second(seconds: float) -> float:
        start, steps = time.perf_counter(), 0
        done = torch.zeros(1)
        while not done:
            model(batch).square().mean().backward()
            with torch.no_grad():
                for parameter in model.parameters():
                    parameter -= 0.01 * parameter.grad
            model.zero_grad()
            steps += 1
            done[0] = time.perf_counter() - start > seconds
            dist.broadcast(done, 0)
        return steps / (time.perf_counter() - start)

    steps_a_second(0.5)
    rate = steps_a_second(SECONDS)
    if dist.get_rank() == 0:
        print(rate, torch.get_num_threads(), flush=True)
    dist.barrier()
    os._exit(0)  # gloo can abort at exit while a DDP model lives


def measure(launcher: list[str], ranks: int, **variables: str) -> tuple[float, str]:
    env = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
    command = [*launcher, "--nproc-per-node", str(ranks), __file__, "rank"]
    job = subprocess.run(command, env=env | variables, capture_output=True, text=True, check=True)
    rate, threads = job.stdout.split()
    return float(rate), threads


def main() -> None:
    cpus = len(os.sched_getaffinity(0))
    rows = []
    for ranks in [2, 4 if cpus >= 8 else 1]:
        policies = {
            "launch": partial(measure, LAUNCH, ranks),
            # torchrun does this by itself when a node has several ranks.
            "torchrun, one thread": partial(measure, TORCHRUN, ranks, OMP_NUM_THREADS="1"),
            "torchrun, no cap": partial(measure, TORCHRUN, ranks, OMP_NUM_THREADS=str(cpus)),
        }
        # In turn, so that a noisy moment falls on all of them alike.
        runs = [{name: run() for name, run in policies.items()} for _ in range(ROUNDS)]
        rates = {name: statistics.median(run[name][0] for run in runs) for name in policies}
        for name, rate in rates.items():
            threads = runs[0][name][1]
            rows.append([ranks, name, threads, f"{rate:.1f}", f"{rate / rates['launch']:.2f}"])
    header = ["ranks", "policy", "threads a rank", "steps/s", "relative to launch"]
    print_table(f"Training throughput on {cpus} CPUs", header, rows)


if __name__ == "__main__":
    train() if sys.argv[1:] == ["rank"] else main()
