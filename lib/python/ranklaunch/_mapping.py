"""A rank's view of one of the launcher's buffers."""

from __future__ import annotations

import ctypes
import functools
import mmap
from typing import Any

_FOR_ALL_GPUS = 1  # CU_MEMHOSTREGISTER_PORTABLE


@functools.cache
def _driver() -> Any:
    """CUDA's driver. An error of its runtime would instead surface in the script's next kernel."""
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None  # AMD's GPUs are "cuda" to torch as well


class Mapping:
    """It is kept from step to step, since mapping pages costs more than copying into them."""

    def __init__(self, fd: int, size: int) -> None:
        self.memory = mmap.mmap(fd, size, mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0))
        self._address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(self.memory)))
        self._pinned: bool | None = None

    def pin(self) -> None:
        """Lets GPUs write here directly. If that fails, a copy is slower and no different."""
        if self._pinned is None and _driver():
            size = ctypes.c_size_t(len(self.memory))
            self._pinned = _driver().cuMemHostRegister_v2(self._address, size, _FOR_ALL_GPUS) == 0

    def release(self) -> None:
        # CUDA would go on writing to these pages for whatever is next mapped at their address.
        if self._pinned and _driver().cuMemHostUnregister(self._address) != 0:
            _never_unmapped.append(self)


_never_unmapped: list[Mapping] = []
