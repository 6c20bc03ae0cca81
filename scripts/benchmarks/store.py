"""Store operations a second, from real TCPStore clients, on our server and on torch's own."""

import multiprocessing
import subprocess
import time
from functools import partial
from multiprocessing.synchronize import Barrier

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
            rates = medians(
                {name: partial(rate, port, clients) for name, port in ports.items()}, ROUNDS
            )
            ours, theirs = rates["launch"], rates["torch"]
            rows.append([clients, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}x"])
    finally:
        for job in jobs.values():
            job.terminate()
            job.wait()
    print_table(
        "Store operations a second (set, get, add)", ["clients", "launch", "torch", "ratio"], rows
    )


if __name__ == "__main__":
    main()
