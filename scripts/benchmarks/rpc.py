"""Calls between launchers, beside torch.distributed.rpc and a bare socket.

Four processes stand in a ring. Each makes all its calls to the next at once, and every call is
echoed back.
"""

import os
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from common import BUILD, LAUNCH, print_table

THREADS = (1, 4, 8)
ROUNDS = 5
Figures = list[float]


def echo(value: Any) -> Any:
    return value


def torch_worker(threads: int) -> None:
    """The same measurements as in rpc.cpp."""
    import torch
    import torch.distributed as dist
    from torch.distributed import rpc

    dist.init_process_group("gloo")
    rank, size = dist.get_rank(), dist.get_world_size()
    # Over TCP, as between nodes: between processes of one machine it would use shared memory.
    options = rpc.TensorPipeRpcBackendOptions(
        num_worker_threads=threads, _transports=["uv"], _channels=["basic"]
    )
    rpc.init_rpc(str(rank), rank=rank, world_size=size, rpc_backend_options=options)
    light, heavy = torch.ones(4), torch.ones(1_000_000)

    def call_all(count: int, body: Any) -> float:
        start = time.perf_counter()
        for future in [rpc.rpc_async((rank + 1) % size, echo, (body,)) for _ in range(count)]:
            future.wait()
        return time.perf_counter() - start

    def together(work: Callable[[], float]) -> float:
        dist.barrier()
        figure = torch.tensor(work())
        dist.all_reduce(figure, dist.ReduceOp.MAX)
        return float(figure)

    def percentile_99() -> float:
        return sorted(call_all(1, light) for _ in range(300))[296]

    def keep_busy() -> None:
        while not probed.is_set():
            call_all(4, heavy)

    together(lambda: call_all(20, heavy))
    figures = [
        statistics.median(together(work) for _ in range(3))
        for work in (lambda: call_all(1000, light), lambda: call_all(20, heavy))
    ]
    probed = threading.Event()
    traffic = threading.Thread(target=keep_busy)
    traffic.start()
    figures.append(together(percentile_99))
    probed.set()
    traffic.join()
    rpc.shutdown()
    dist.destroy_process_group()
    if rank == 0:
        print(*figures)


def measure(command: Sequence[str], rounds: int) -> Figures:
    env = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "TP_SOCKET_IFNAME": "lo"}
    env["PYTHONWARNINGS"] = "ignore"
    runs = [subprocess.check_output(command, env=env).split() for _ in range(rounds)]
    return [statistics.median(map(float, figure)) for figure in zip(*runs, strict=True)]


def main() -> None:
    ours = str(BUILD / "bench_rpc")
    results = [("bare socket", "", measure([ours, "0"], ROUNDS))]
    results += [("launch", str(n), measure([ours, str(n)], ROUNDS)) for n in THREADS]
    results += [("bare TLS socket", "", measure([ours, "0", "t"], ROUNDS))]
    results += [
        ("launch, with a token", str(n), measure([ours, str(n), "t"], ROUNDS)) for n in THREADS
    ]
    results += [
        ("torch.distributed.rpc", str(n), measure([*LAUNCH, "-n4", __file__, str(n)], 1))
        for n in THREADS
    ]
    print_table(
        "Calls between 4 processes",
        ["", "threads", "1,000 light", "20 of 4 MB", "p99 of a light call among heavy ones"],
        [
            [name, threads, *(f"{figure * 1000:.1f} ms" if figure else "" for figure in figures)]
            for name, threads, figures in results
        ],
    )


if __name__ == "__main__":
    torch_worker(int(sys.argv[1])) if len(sys.argv) > 1 else main()
