"""Store operations a second, from real TCPStore clients, on our server and on torch's own."""

import multiprocessing
import subprocess
import time
from functools import partial
from multiprocessing.synchronize import Barrier
from pathlib import Path

import torch.distributed as dist
from common import LAUNCH, TORCHRUN, medians, print_table

OPERATIONS = 24_000
ROUNDS = 21


def client(port: int, index: int, rounds: int, barrier: Barrier) -> None:
    store = dist.TCPStore("127.0.0.1", port)
    key = f"key{index}"
    barrier.wait()
    for _ in range(rounds):
        store.set(key, "v" * 64)
        store.get(key)
        store.add("count", 1)
    barrier.wait()


def rate(port: int, clients: int) -> float:
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(clients + 1)
    rounds = OPERATIONS // 3 // clients
    workers = [
        context.Process(target=client, args=(port, index, rounds, barrier))
        for index in range(clients)
    ]
    for worker in workers:
        worker.start()
    barrier.wait()
    start = time.perf_counter()
    barrier.wait()
    elapsed = time.perf_counter() - start
    for worker in workers:
        worker.join()
    return OPERATIONS / elapsed


def cpu_seconds(pid: int) -> float:
    """Of a launcher and all that is below it. Its one rank only sleeps."""
    seconds = 0.0
    for thread in Path(f"/proc/{pid}/task").iterdir():
        seconds += int((thread / "schedstat").read_text().split()[0]) / 1e9
        children = (thread / "children").read_text().split()
        seconds += sum(cpu_seconds(int(child)) for child in children)
    return seconds


def compare(figures: dict[str, float], form: str) -> list[str]:
    ours, theirs = figures["launch"], figures["torch"]
    return [f"{form.format(ours)} ({ours / theirs:.2f}x)", form.format(theirs)]


def main() -> None:
    # Each launcher serves the store of a rank that only names the port.
    rank = ["--no-python", "sh", "-c", "echo $MASTER_PORT; exec sleep 600"]
    jobs = {
        name: subprocess.Popen(head + rank, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        for name, head in [("launch", LAUNCH), ("torch", TORCHRUN)]
    }
    try:
        ports = {name: int(job.stdout.readline()) for name, job in jobs.items() if job.stdout}
        rows = []
        for clients in (1, 64):
            before = {name: cpu_seconds(job.pid) for name, job in jobs.items()}
            rates = medians(
                {name: partial(rate, port, clients) for name, port in ports.items()}, ROUNDS
            )
            micros = {
                name: (cpu_seconds(job.pid) - before[name]) / ROUNDS / OPERATIONS * 1e6
                for name, job in jobs.items()
            }
            rows.append([clients, *compare(rates, "{:,.0f}"), *compare(micros, "{:.1f} µs")])
    finally:
        for job in jobs.values():
            job.terminate()
            job.wait()
    header = ["clients", "launch", "torch", "launch's CPU time for one", "torch's"]
    print_table("Store operations a second (set, get, add)", header, rows)


if __name__ == "__main__":
    main()
