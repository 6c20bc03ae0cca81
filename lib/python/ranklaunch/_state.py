"""Turns a state into the bytes that are kept, and back. Users store these, so they never change.

They are: the length of a pickle, in 8 bytes; that pickle; and the content of each tensor and array,
at a multiple of 64 bytes. In the pickle, a persistent id stands for each of those.
"""

from __future__ import annotations

import io
import math
import mmap
import os
import pickle
import sys
import zlib
from typing import Any

_ALIGNMENT = 64
_SAMPLES = 64
# A shorter vector may be a statistic, such as BatchNorm's, which DDP lets differ between ranks.
_SHORTEST_FLAT_WEIGHTS = 1 << 16


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


_Sizes = tuple[int, ...]


def _tensor_in(memory: Any, offset: int, dtype: Any, shape: _Sizes, strides: _Sizes) -> Any:
    import torch

    if (count := math.prod(shape)) == 0:
        return torch.empty(shape, dtype=dtype)
    flat = torch.frombuffer(memory, dtype=dtype, count=count, offset=offset)
    return flat.as_strided(shape, strides)


def _array_in(memory: Any, offset: int, dtype: Any, shape: _Sizes, order: Any) -> Any:
    import numpy

    return numpy.ndarray(shape, dtype, memory, offset, order=order)


class Layout(pickle.Pickler):
    """Where each part of a state goes. Nothing large is copied before `write_to`."""

    def __init__(self, state: object) -> None:
        file = io.BytesIO()
        super().__init__(file, protocol=4)
        # A state can hold their objects only if they are loaded.
        self._torch, self._numpy = sys.modules.get("torch"), sys.modules.get("numpy")
        self._tensor_type = self._torch and self._torch.Tensor
        self._array_type = self._numpy and self._numpy.ndarray
        self._tensors: list[tuple[int, Any, _Sizes]] = []
        self._arrays: list[tuple[int, Any, str]] = []
        self._known: dict[object, tuple[Any, ...]] = {}
        self._content_size = 0
        self.shard_type: str | None = None
        self.dump(state)
        self._head = len(file.getbuffer()).to_bytes(8, "little") + file.getvalue()
        self.size = _aligned(len(self._head)) + self._content_size

    def persistent_id(self, value: Any) -> tuple[Any, ...] | None:
        # Subclasses, such as a Parameter or FSDP2's DTensor, pickle as a plain tensor and the rest.
        kind = type(value)
        if kind is self._tensor_type:
            return self._place_tensor(value)
        if kind is self._array_type and not value.dtype.hasobject:
            order = "F" if value.flags.fnc else "C"
            self._arrays.append((self._content_size, value, order))
            return ("array", self._reserve(value.nbytes), value.dtype, value.shape, order)
        if kind.__name__ == "ShardedTensor" or (
            kind.__name__ == "DTensor" and not all(part.is_replicate() for part in value.placements)
        ):
            self.shard_type = kind.__name__
        return None

    def _place_tensor(self, tensor: Any) -> tuple[Any, ...] | None:
        assert self._torch
        is_dense = tensor.layout is self._torch.strided and not tensor.is_nested
        if not is_dense or tensor.is_quantized or tensor.is_meta:
            return None
        shape, device = tuple(tensor.shape), tensor.device
        # Tied weights are kept once.
        key = (tensor.data_ptr(), device, tensor.dtype, shape, tensor.stride(), tensor.is_conj())
        if key not in self._known:
            # A fused optimizer needs its state laid out as the parameter is, as in channels_last.
            strides = tensor.stride()
            if not tensor.is_contiguous():  # the same order, without gaps or overlaps
                strides = self._torch.empty_like(tensor, device="meta").stride()
            self._tensors.append((self._content_size, tensor, strides))
            offset = self._reserve(tensor.numel() * tensor.element_size())
            dtype = str(tensor.dtype).removeprefix("torch.")
            facts = (dtype, shape, strides, device.type, tensor.requires_grad)
            self._known[key] = ("tensor", offset, *facts)
        return self._known[key]

    def _reserve(self, size: int) -> int:
        offset = self._content_size
        self._content_size += _aligned(size)
        return offset

    def gpus(self) -> set[Any]:
        return {tensor.device for _, tensor, _ in self._tensors if tensor.is_cuda}

    def digest_of_weights(self) -> int:
        """It is the same for states whose weights and moments are, in whatever order."""
        floats = [tensor for _, tensor, _ in self._tensors if tensor.is_floating_point()]
        floats += [array for _, array, _ in self._arrays if array.dtype.kind == "f"]
        digest = 0
        for values in floats:
            count = math.prod(values.shape)
            if values.ndim > 1 or count >= _SHORTEST_FLAT_WEIGHTS:
                samples = values.reshape(-1)[:: count // _SAMPLES + 1].tolist()
                digest += zlib.crc32(repr(samples).encode())
        return digest

    def write_to(self, memory: mmap.mmap) -> None:
        memory[: len(self._head)] = self._head
        start = _aligned(len(self._head))
        for offset, array, order in self._arrays:
            _array_in(memory, start + offset, array.dtype, array.shape, order)[...] = array
        for offset, tensor, strides in self._tensors:
            _tensor_in(memory, start + offset, tensor.dtype, tensor.shape, strides).copy_(
                tensor.detach()
            )


class _Reader(pickle.Unpickler):
    def __init__(self, memory: memoryview, device: Any) -> None:
        end = 8 + int.from_bytes(memory[:8], "little")
        super().__init__(io.BytesIO(memory[8:end]))
        self._memory = memory
        self._start = _aligned(end)
        self._device = device
        self._tensors: dict[tuple[Any, ...], Any] = {}

    def persistent_load(self, name: Any) -> Any:
        kind, offset, dtype, shape, layout, *rest = name
        if kind == "array":
            return _array_in(self._memory, self._start + offset, dtype, shape, layout)
        if name not in self._tensors:
            import torch

            tensor = _tensor_in(
                self._memory, self._start + offset, getattr(torch, dtype), shape, layout
            )
            kind_of_device, requires_grad = rest
            self._tensors[name] = tensor.to(self._place(kind_of_device)).requires_grad_(
                requires_grad
            )
        return self._tensors[name]

    def _place(self, kind_of_device: str) -> Any:
        if kind_of_device == "cpu":
            return "cpu"
        if self._device is not None:
            return self._device
        # The script may not have chosen its GPU yet, and all ranks would then use the first.
        index = os.environ.get("LAUNCH_DEVICE")
        return f"{kind_of_device}:{index}" if index else kind_of_device


def decode(memory: memoryview, device: Any) -> Any:
    """Tensors on the CPU, and arrays, are views of `memory`."""
    return _Reader(memory, device).load()
