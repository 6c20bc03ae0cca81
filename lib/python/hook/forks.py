"""Keeps a forked child, such as a DataLoader's worker, from waiting for a thread that it lacks.

Only the thread that forks lives on in the child. The hook runs this file at a rank's first fork.
"""

import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ctypes import CDLL

LONGEST_WAIT = 0.05
OMP_PAUSE_SOFT = 1

_runtimes_with_stale_pools: "list[CDLL]" = []


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""  # the thread has ended


def _let_gloo_settle(threads: "list[str]") -> None:
    """Until Python 3.12, a child takes the lock on the list of threads before it has reset it.

    gloo's thread takes that lock just after a collective, on its way to free the tensors. If the
    rank's main thread has taken its CPU, it may get there in the middle of the fork.
    """
    give_up = time.monotonic() + LONGEST_WAIT
    paths = [f"/proc/self/task/{thread}/stat" for thread in threads]
    while any("(pt_gloo_runloop) R" in _read(path) for path in paths):
        if time.monotonic() > give_up:
            return
        os.sched_yield()


def _end_openmp_pools() -> None:
    """In a child, GNU's OpenMP gives work to its parent's threads, and waits for them for ever.

    Under torchrun a rank has no such threads. They come back with the next parallel region.
    """
    lines = [line for line in _read("/proc/self/maps").splitlines() if "/libgomp" in line]
    _runtimes_with_stale_pools.clear()
    for path in {line[line.index("/") :] for line in lines}:
        import ctypes

        runtime = ctypes.CDLL(path, os.RTLD_NOLOAD)
        threads = runtime.omp_get_max_threads()
        if threads == 1:
            continue
        if not hasattr(runtime, "omp_pause_resource_all"):  # before GCC 9, as in many wheels
            _runtimes_with_stale_pools.append(runtime)
        elif runtime.omp_pause_resource_all(OMP_PAUSE_SOFT) == 0:
            runtime.omp_set_num_threads(threads)  # which it has just forgotten


def _avoid_stale_pools() -> None:
    while _runtimes_with_stale_pools:
        _runtimes_with_stale_pools.pop().omp_set_num_threads(1)


def prepare() -> None:
    threads = os.listdir("/proc/self/task")
    if len(threads) == 1:
        return
    _end_openmp_pools()
    if sys.version_info < (3, 12):
        _let_gloo_settle(threads)


os.register_at_fork(after_in_child=_avoid_stale_pools)
