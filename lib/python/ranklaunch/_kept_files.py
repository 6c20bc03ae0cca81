"""Reads the files of a --keep-dir, which lib/keep/files.cpp writes."""

from __future__ import annotations

import functools
import hashlib
import mmap
import os
import re
import struct
import warnings
from typing import Any

from ._state import decode

_FOLDER = re.compile(r"step-(\d+)_(?:ranks-(\d+)|replicated)_(\d+)")
_HEADER = struct.Struct("<8sIiqqqQ16x")
_DIGEST_SIZE = 32
_FORMAT = 1


def _map(path: str) -> memoryview:
    with open(path, "rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))


@functools.cache
def _damage_of(path: str, step: int, rank: int, size: int, _changed_at: int) -> str | None:
    """In words that follow the file's name. Cached, since each rank's call checks every file."""
    if size < _HEADER.size + _DIGEST_SIZE:
        return "is cut short"
    whole = _map(path)
    magic, version, _, its_rank, its_step, _, _ = _HEADER.unpack_from(whole)
    if magic != b"LAUNCHKS":
        return "is not kept state"
    if version != _FORMAT:
        return f"is in format {version}, and this release reads format {_FORMAT}"
    if hashlib.sha256(whole[:-_DIGEST_SIZE]).digest() != whole[-_DIGEST_SIZE:]:
        return "is damaged: its checksum differs"
    if (its_step, its_rank) != (step, rank):
        return "is of another step or rank than its name says"
    return None


def _is_sound(path: str, step: int, rank: int) -> bool:
    info = os.stat(path)
    damage = _damage_of(os.path.abspath(path), step, rank, info.st_size, info.st_ctime_ns)
    if damage:
        warnings.warn(f"{path} {damage}, so step {step} is passed over", stacklevel=5)
    return not damage


def read_newest(folder: str, rank: int) -> tuple[int, Any] | None:
    names = filter(None, map(_FOLDER.fullmatch, os.listdir(folder)))
    for name in sorted(names, key=lambda name: (int(name[3]), int(name[1])), reverse=True):
        step, ranks = int(name[1]), int(name[2] or 1)
        saved = os.path.join(folder, name[0])
        files = set(os.listdir(saved)) if os.path.isdir(saved) else set()
        if not all(f"rank-{each}.state" in files for each in range(ranks)):
            continue
        own = rank if name[2] else 0
        if not 0 <= own < ranks:
            raise ValueError(f"{saved} has ranks 0 to {ranks - 1}, and no rank {rank}")
        # All are checked, or a script that joins the shards could get them from different steps.
        paths = [os.path.join(saved, f"rank-{each}.state") for each in range(ranks)]
        if all(_is_sound(path, step, each) for each, path in enumerate(paths)):
            return step, decode(_map(paths[own])[_HEADER.size : -_DIGEST_SIZE], "cpu")
    return None
