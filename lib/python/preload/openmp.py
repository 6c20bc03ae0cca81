"""LLVM's and Intel's OpenMP runtimes, which do not simply carry on after a fork as GNU's does."""

from __future__ import annotations

import os
import sys

from .hazards import loaded_libraries


def binding_fault() -> str | None:
    """Intel's keeps the mask of its first process through every fork, and imposes it at a parallel
    region. A hard pause makes it forget, but then the next fork deadlocks."""
    if any(loaded_libraries("libiomp")):
        return "loads Intel's OpenMP, which would move every rank to the first one's CPUs"
    return None


class OpenMP:
    """The runtimes that are loaded when this is made."""

    def __init__(self) -> None:
        self._runtimes = list(loaded_libraries("libomp[.-]|libiomp"))
        self._threads = 0
        if self._runtimes and hasattr(torch := sys.modules.get("torch"), "get_num_threads"):
            self._threads = torch.get_num_threads()  # type: ignore[union-attr]

    def restore_thread_count(self) -> None:
        """A fork makes them forget what torch has set, and torch sets it only once."""
        for runtime in self._runtimes if self._threads else ():
            runtime.omp_set_num_threads(self._threads)

    def move_to(self, cpus: list[int]) -> None:
        """Sets this process's CPUs, such that no runtime goes back to the server's later."""
        os.sched_setaffinity(0, cpus)
        # They start afresh at their first call, and keep the mask that they find for their threads.
        for runtime in self._runtimes:
            runtime.omp_get_max_threads()
            runtime.omp_get_num_procs()
        os.sched_setaffinity(0, cpus)
