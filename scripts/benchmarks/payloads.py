"""What a large argument or payload costs: time until the ranks run, and memory."""

import compileall
import functools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

from common import LAUNCH, ROOT, medians, print_table, pss_mib

MIB = 1 << 20
QUIET = subprocess.DEVNULL

# A script that takes a second more to import than its libraries do. It times its own call.
SLOW_IMPORT = """
import os, sys, time
import {module} as mp

def work(i, data):
    pass

if __name__ == "__main__":
    start = time.perf_counter()
    context = mp.start_processes(work, (bytes({size}),), nprocs=10, join=False)
    returned = time.perf_counter()
    pids = context.pids()
    print(returned - start, time.perf_counter() - start)
    for pid in pids:
        try:
            os.kill(pid, 9)
        except ProcessLookupError:
            pass
else:
    time.sleep(1)
"""

# Prints the time of its call, and then the pids of ranks that have read every page.
ARRAY = """
import multiprocessing, signal, sys, time, numpy, ranklaunch

def work(i, array, barrier):
    array[::4096].sum()
    barrier.wait()
    signal.pause()

if __name__ == "__main__":
    array = numpy.ones({size}, "u1")
    barrier = multiprocessing.get_context("spawn").Barrier({ranks} + 1)
    start = time.perf_counter()
    with ranklaunch.spawn(work, (array, barrier), {ranks}, join=False) as context:
        elapsed = time.perf_counter() - start
        barrier.wait()
        print(elapsed, *context.pids(), flush=True)
        sys.stdin.read()
"""

MAPPER = """
import os, signal, ranklaunch
view = ranklaunch.payload("data")
sum(view[::4096])
print(os.getpid())
signal.pause()
"""


def python_seconds(script: Path, source: str, rounds: int) -> list[float]:
    """The median of each figure that the script prints."""
    script.write_text(source)
    outputs = [
        subprocess.check_output([sys.executable, script], stderr=QUIET) for _ in range(rounds)
    ]
    columns = zip(*(map(float, output.split()) for output in outputs), strict=True)
    return [statistics.median(column) for column in columns]


def compare_with_torch(script: Path) -> None:
    rows = []
    for module, rounds in [("ranklaunch", 9), ("torch.multiprocessing", 1)]:
        for size, label in [(10, "10 B"), (100_000, "100 kB")]:
            times = python_seconds(script, SLOW_IMPORT.format(module=module, size=size), rounds)
            rows.append([module, label, *(f"{seconds * 1000:,.0f} ms" for seconds in times)])
    title = "start_processes(join=False), with 10 ranks that take a second more to import"
    print_table(title, ["", "argument", "the call returns", "all ranks run"], rows)


def shell_seconds(file: Path, ranks: int) -> float:
    start = time.perf_counter()
    command = [*LAUNCH, f"--nproc={ranks}", f"--payload=data={file}", "/bin/echo"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as job:
        assert job.stdout is not None
        job.stdout.read(ranks)
        return time.perf_counter() - start


def shell_memory(script: Path, file: Path, ranks: int) -> float:
    script.write_text(MAPPER)
    command = [*LAUNCH, f"--nproc={ranks}", f"--payload=data={file}", str(script)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=QUIET) as job:
        assert job.stdout is not None
        memory = pss_mib([int(job.stdout.readline()) for _ in range(ranks)])
        job.terminate()
    return memory


def array_cost(script: Path, size: int, ranks: int) -> tuple[float, float]:
    script.write_text(ARRAY.format(size=size, ranks=ranks))
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, script], stdin=pipe, stdout=pipe, stderr=QUIET) as job:
        assert job.stdout is not None
        seconds, *pids = job.stdout.readline().split()
        return float(seconds), pss_mib(map(int, pids))


def show_growth(script: Path) -> None:
    file = script.with_name("data")
    rows = []
    for ranks in [2, 64]:
        floor: list[float] = []
        for size, label in [(1, "1 B"), (100 * MIB, "100 MiB"), (1024 * MIB, "1 GiB")]:
            with file.open("wb") as out:
                out.writelines([b"x" * min(size, MIB)] * max(1, size // MIB))
            shell = medians({"": functools.partial(shell_seconds, file, ranks)}, 3)[""]
            call, array_memory = array_cost(script, size, ranks)
            memory = [shell_memory(script, file, ranks), array_memory]
            floor = floor or memory
            grown = [f"{round(now - base):,} MiB" for now, base in zip(memory, floor, strict=True)]
            times = [f"{seconds * 1000:,.0f} ms" for seconds in (shell, call)]
            rows.append([ranks, label, times[0], grown[0], times[1], grown[1]])
    header = ["ranks", "size", "--payload: all run", "memory", "array: spawn returns", "memory"]
    print_table("Time, and the memory that the size adds to all ranks together", header, rows)


def show_overheads(script: Path) -> None:
    source = (
        "import time; t = time.perf_counter(); import ranklaunch; print(time.perf_counter() - t)"
    )
    importing = python_seconds(script, source, 9)[0]
    sys.path.insert(0, str(script.parent))
    os.environ["LAUNCH_HEARTBEAT"] = str(script)
    calls = 2_000_000
    beat = timeit.timeit("heartbeat()", "from ranklaunch import heartbeat", number=calls) / calls
    rows = [
        ["import ranklaunch", f"{importing * 1000:.1f} ms"],
        ["heartbeat()", f"{beat * 1e9:.0f} ns"],
    ]
    print_table("The Python package", ["", "time"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        # Beside the scripts, and compiled as an installed package is.
        shutil.copytree(ROOT / "lib" / "python" / "ranklaunch", Path(folder, "ranklaunch"))
        compileall.compile_dir(folder, quiet=1)
        os.environ["LAUNCH_BINARY"] = LAUNCH[0]
        for part in (compare_with_torch, show_growth, show_overheads):
            part(Path(folder, "job.py"))
