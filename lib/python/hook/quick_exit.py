"""Spares a failed rank Python's last garbage collections, unless they would finish some work.

With torch loaded they take a second or more, for which a restart has to wait. Besides freeing
memory they run finalizers, which may save something. So whatever has one is looked at first, and
anything that is not known to be idle leaves the rank to end in the usual way.

The hook runs this file, without importing it, after the script's exit handlers.
"""

from __future__ import annotations

import gc
import io
import itertools
import os
import stat
import sys
from types import GeneratorType
from typing import Any

# Their finalizers only let go of what the end of the process lets go of too.
IDLE_CLASSES = {
    "socket.socket",
    "subprocess.Popen",
    "multiprocessing.connection._ConnectionBase",
    "torch.multiprocessing.reductions.StorageWeakRef",
    "torch.utils.data.dataloader._MultiProcessingDataLoaderIter",
    "tqdm.std.tqdm",
    "lightning.pytorch.profilers.base.PassThroughProfiler",
}


def has_file_open_for_writing() -> bool:
    """Asks the kernel, so that the files of native libraries count too."""
    for name in os.listdir("/proc/self/fd"):
        link = f"/proc/self/fd/{name}"
        try:
            file, access, path = os.stat(link), os.lstat(link).st_mode, os.readlink(link)
        except FileNotFoundError:
            continue  # the listing's own
        lasts = stat.S_ISREG(file.st_mode) and file.st_nlink > 0
        is_ours = name in ("1", "2") or os.path.dirname(path) == os.path.dirname(__file__)
        if lasts and access & stat.S_IWUSR and not is_ours:
            return True
    return False


def objects_with_finalizers() -> list[Any]:
    objects = gc.get_objects()
    kinds = list(map(type, objects))
    wanted = {kind for kind in set(kinds) if hasattr(kind, "__del__")}
    # No loop in Python, since there are several hundred thousand.
    return list(itertools.compress(objects, map(wanted.__contains__, kinds)))


def is_library(file: str) -> bool:
    installed = "/site-packages/" in file or "/dist-packages/" in file
    return installed or file.startswith(os.path.dirname(os.__file__) + os.sep)


def is_idle(thing: Any, flushed: list[Any]) -> bool:
    if isinstance(thing, GeneratorType):
        return thing.gi_frame is None or is_library(thing.gi_code.co_filename)
    if type(thing).__module__ == "_io":
        holds_nothing = isinstance(thing, (io.FileIO, io.BytesIO, io.StringIO)) or thing in flushed
        return holds_nothing or thing.closed or not thing.writable()
    if type(thing).__del__ is io.IOBase.__del__:
        return bool(thing.closed)
    return any(
        f"{kind.__module__}.{kind.__qualname__}" in IDLE_CLASSES
        and kind.__del__ is type(thing).__del__
        for kind in type(thing).__mro__
    )


def skip_collections() -> None:
    # Python flushes only `sys.stdout` and `sys.stderr`, which the script may have replaced.
    flushed: list[Any] = []
    for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
        stream.flush()
        flushed += [stream, stream.buffer]
    if has_file_open_for_writing():
        return
    gc.unfreeze()  # what the script has frozen would not be listed
    if all(is_idle(thing, flushed) for thing in objects_with_finalizers()):
        gc.freeze()
