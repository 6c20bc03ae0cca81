"""Pickles a call once for all ranks, as multiprocessing would for each of them."""

from __future__ import annotations

import io
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from multiprocessing import context, reduction, spawn
from types import FunctionType
from typing import Any, BinaryIO

from . import _parcel
from ._process import RankProcess, Setup


class _InheritedFd:
    def __init__(self, fd: int) -> None:
        self.fd = fd

    def detach(self) -> int:
        return self.fd


class _Heir:
    """Takes the place of multiprocessing's Popen, which shared objects ask to pass descriptors."""

    DupFd = _InheritedFd

    def __init__(self) -> None:
        self.fds: set[int] = set()

    def duplicate_for_child(self, fd: int) -> int:
        self.fds.add(fd)
        return fd


class _Pickler(pickle.Pickler):
    """multiprocessing's reductions, less those that would go wrong in a rank."""

    def __init__(self, writer: _parcel.Writer, main_is_importable: bool) -> None:
        super().__init__(writer, _parcel.PROTOCOL, buffer_callback=writer.set_aside)
        self.dispatch_table = reduction.ForkingPickler(io.BytesIO()).dispatch_table
        self._main_is_importable = main_is_importable

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, (type, FunctionType)):
            if obj.__module__ == "__main__" and not self._main_is_importable:
                raise TypeError(
                    f"{obj.__qualname__} is defined in a __main__ that ranks cannot import, such "
                    "as a notebook's; move it to a module"
                )
        else:
            for problem in _problems_of(obj):
                raise TypeError(problem)
        return NotImplemented


def _problems_of(obj: Any) -> Iterator[str]:
    synchronize = sys.modules.get("multiprocessing.synchronize")
    if synchronize and isinstance(obj, synchronize.SemLock) and obj._semlock.name is None:
        yield (
            f"it holds a {type(obj).__name__} that only forked processes can share; make it with "
            "multiprocessing.get_context('spawn')"
        )
    torch = sys.modules.get("torch")
    if torch is None:
        return
    # PyTorch counts one reader for each pickling of these, and frees them after that one.
    if isinstance(obj, torch.Tensor) and obj.device.type not in ("cpu", "meta"):
        yield f"it holds a tensor on {obj.device}; pass it on the CPU, or through a queue"
    if torch.is_storage(obj) and torch.multiprocessing.get_sharing_strategy() == "file_system":
        yield (
            "it holds a tensor, and the sharing strategy is 'file_system'; use 'file_descriptor' "
            "for this call, or pass the tensor through a queue"
        )


def _preparation(name: str) -> dict[str, Any]:
    data = spawn.get_preparation_data(name)
    if not os.path.exists(data.get("init_main_from_path", "")):
        data.pop("init_main_from_path", None)  # such as <stdin>
    return data


def _main_is_importable(data: dict[str, Any]) -> bool:
    # multiprocessing never runs a package's __main__.py again.
    module: str = data.get("init_main_from_name", "__main__")
    return "init_main_from_path" in data or module.rpartition(".")[2] != "__main__"


def write_call(
    file: BinaryIO, fn: Callable[..., object], args: Sequence[object], daemon: bool, setup: Setup
) -> set[int]:
    """Writes the parcel that `_process.main` reads, and returns the descriptors that it names."""
    process = RankProcess(daemon=daemon)
    preparation = _preparation(process.name)
    writer = _parcel.Writer(file)
    pickler = _Pickler(writer, _main_is_importable(preparation))
    heir = _Heir()
    context.set_spawning_popen(heir)  # type: ignore[arg-type]
    try:
        pickler.dump((preparation, process, setup, len(args)))
        # One at a time, to know which is at fault. The pickler remembers what they share.
        for position, value in enumerate([fn, *args]):
            try:
                pickler.dump(value)
            except OSError:
                raise  # such as a full disk, which is no fault of this argument
            except Exception as error:
                name = f"args[{position - 1}]" if position else "fn"
                kind = MemoryError if isinstance(error, MemoryError) else TypeError
                raise kind(
                    f"{name} ({type(value).__name__}) cannot be sent to the ranks: {error}"
                ) from error
    finally:
        context.set_spawning_popen(None)
    writer.finish()
    return heir.fds
