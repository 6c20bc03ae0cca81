"""A parcel is a nameless file of pickles, whose large buffers every reader maps instead of copying.

Layout: the pickles, the buffers, a pickled list of the buffers' places, and that list's offset.
"""

from __future__ import annotations

import fcntl
import io
import mmap
import os
import pickle
from typing import BinaryIO

PROTOCOL = 5  # the first with buffers out of band
_SMALLEST_MAPPED = 1 << 12
_ALIGNMENT = 64
_OFFSET_SIZE = 8
_UNCHECKED = 16 << 20  # bytes between two looks at the memory that is left

# Some builds of Python lack the names of these.
_ADD_SEALS = 1033
_GET_SEALS = 1034
_ALL_SEALS = 0xF


def nameless_file(on_disk: bool = False) -> BinaryIO:
    """In memory if it can be. It goes away with its last descriptor, however that is closed."""
    if not on_disk:
        try:
            return open(os.memfd_create("ranklaunch", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING), "r+b")
        except (AttributeError, OSError):
            pass
    import tempfile

    return tempfile.TemporaryFile()


def _is_in_memory(file: BinaryIO) -> bool:
    try:
        fcntl.fcntl(file.fileno(), _GET_SEALS)
    except OSError:
        return False  # only a memfd or a file of tmpfs has seals
    return True


class Writer:
    """Give it and its `set_aside` to picklers, then call `finish`. May raise MemoryError."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._buffers: list[memoryview] = []
        self._size = 0
        self._checked = 0

    def write(self, data: bytes) -> int:
        self._grow(len(data))
        return self._file.write(data)

    def set_aside(self, buffer: pickle.PickleBuffer) -> bool:
        view = buffer.raw()
        in_band = view.nbytes < _SMALLEST_MAPPED
        if not in_band:
            self._grow(view.nbytes)
            self._buffers.append(view)
        return in_band

    def finish(self) -> None:
        file = self._file
        places = []
        for view in self._buffers:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            places.append((file.tell(), view.nbytes))
            file.write(view)
        self._buffers.clear()
        offset = file.tell()
        file.write(pickle.dumps(places, PROTOCOL) + offset.to_bytes(_OFFSET_SIZE, "little"))
        file.flush()
        try:
            fcntl.fcntl(file.fileno(), _ADD_SEALS, _ALL_SEALS)
        except OSError:
            pass  # only a memfd can be sealed

    def _grow(self, count: int) -> None:
        # A write beyond the memory does not fail: the kernel kills some process instead.
        self._size += count
        if self._size < self._checked + _UNCHECKED or not _is_in_memory(self._file):
            return
        from . import _memory

        self._checked = self._size
        room = self._file.tell() + _memory.available()
        if self._size > room:
            raise MemoryError(
                f"it does not fit in the {room / (1 << 20):,.0f} MiB of memory available; give "
                "payload_via='file', with TMPDIR on a disk"
            )


class _Cursor(io.RawIOBase):
    """Reads at its own offset, since all who inherit a descriptor share one."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._offset = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        count = os.preadv(self._fd, [buffer], self._offset)
        self._offset += count
        return count


def reader(fd: int) -> pickle.Unpickler:
    """Each `load` gives the next object. Keep `fd` open until the last."""
    end = os.fstat(fd).st_size - _OFFSET_SIZE
    offset = int.from_bytes(os.pread(fd, _OFFSET_SIZE, end), "little")
    places = pickle.loads(os.pread(fd, end - offset, offset))
    # Copy on write: an array is as writable as a copy, and costs only the pages that are changed.
    whole = memoryview(mmap.mmap(fd, 0, access=mmap.ACCESS_COPY) if places else b"")
    buffers = [whole[start : start + size] for start, size in places]
    return pickle.Unpickler(io.BufferedReader(_Cursor(fd)), buffers=buffers)
