"""A rank's view of one of the launcher's buffers, into which it writes a state."""

from __future__ import annotations

import ctypes
import mmap
import os
import sys
import weakref
from typing import Any

_FOR_ALL_GPUS = 1  # CU_MEMHOSTREGISTER_PORTABLE

# CUDA knows pinned memory by its address, and would write to these pages if that were used again.
_never_unmapped: list[mmap.mmap] = []


class Room:
    def __init__(self, fd: int, capacity: int) -> None:
        self.memory = mmap.mmap(fd, capacity, mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0))
        self._tried_to_pin = False

    def pin_for(self, gpu: Any) -> None:
        """Lets the GPU write here by itself. If the driver refuses, copies are only slower."""
        torch = sys.modules["torch"]
        if self._tried_to_pin or not torch.version.cuda:  # AMD's GPUs are called "cuda" too
            return
        self._tried_to_pin = True
        # Not through torch.cuda.cudart(), where a refusal would fail the script's next kernel.
        driver = ctypes.CDLL("libcuda.so.1")
        address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(self.memory)))
        size = ctypes.c_size_t(len(self.memory))
        with torch.cuda.device(gpu):
            torch.cuda.current_stream().synchronize()  # which gives this thread the GPU's context
            if driver.cuMemHostRegister_v2(address, size, _FOR_ALL_GPUS) == 0:
                unpin = weakref.finalize(self, _unpin, driver, address, self.memory, os.getpid())
                unpin.atexit = False


def _unpin(driver: ctypes.CDLL, address: ctypes.c_void_p, memory: mmap.mmap, pid: int) -> None:
    # A forked child may not call CUDA.
    if os.getpid() == pid and driver.cuMemHostUnregister(address) != 0:
        _never_unmapped.append(memory)
