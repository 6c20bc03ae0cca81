"""Reads the files of a --keep-dir, which lib/keep/files.cpp writes."""

from __future__ import annotations

import functools
import hashlib
import json
import mmap
import os
import re
import struct
import warnings
from itertools import repeat
from typing import Any, NamedTuple, Optional

from ._errors import StateUnavailable
from ._state import decode

_FOLDER = re.compile(r"step-(\d+)_(?:ranks-(\d+)|replicated)_(\d+)")
_HEADER = struct.Struct("<8sIiqqqQ16x")
_DIGEST_SIZE = 32
_FORMAT = 1
_RUN_FORMAT = 1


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
    if magic != b"LAUNCHKS" or version == 0:
        return "is not kept state"
    if version != _FORMAT:
        raise ValueError(f"{path} is in format {version}, and this release reads format {_FORMAT}")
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


class _Version(NamedTuple):
    """Later ones compare greater."""

    generation: int
    step: int
    world_size: int


_Rewind = tuple[Optional[_Version], int]  # its base, and the generation that went back there


def _read_run(folder: str) -> tuple[_Version | None, list[_Rewind]]:
    """The step that the run had kept at its last save, and where --keep-from took it back to."""

    def version(fields: Any) -> _Version | None:
        return _Version(**fields) if fields else None

    path = os.path.join(folder, "run.json")
    try:
        with open(path, "rb") as file:
            run = json.load(file)
        if run["version"] <= _RUN_FORMAT:
            rewinds = [(version(one["base"]), one["generation"]) for one in run["rewinds"]]
            return version(run["kept"]), rewinds
    except FileNotFoundError:
        return None, []
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"{path} is damaged") from None
    raise ValueError(f"{path} is of a later release")


def _is_set_aside(version: _Version, rewinds: list[_Rewind]) -> bool:
    return any(
        (base is None or version > base) and version.generation < generation
        for base, generation in rewinds
    )


def _find_newest(folder: str) -> tuple[_Version, str] | None:
    kept, rewinds = _read_run(folder)
    names = filter(None, map(_FOLDER.fullmatch, os.listdir(folder)))
    saves = {_Version(int(n[3]), int(n[1]), int(n[2] or 0)): f"{folder}/{n[0]}" for n in names}
    not_whole: list[int] = []
    incomplete: list[int] = []
    for version in sorted({*saves, kept} if kept else saves, reverse=True):
        path = saves.get(version)
        if _is_set_aside(version, rewinds) or (path and os.path.isfile(path)):
            continue
        files, ranks = set(os.listdir(path) if path else ()), range(max(version.world_size, 1))
        has_all = all(f"rank-{rank}.state" in files for rank in ranks)
        # All are checked, or a script that joins the shards could get them from different steps.
        paths = (f"{path}/rank-{rank}.state" for rank in ranks)
        if path and has_all and all(map(_is_sound, paths, repeat(version.step), ranks)):
            for step in incomplete:
                warnings.warn(f"step {step} lacks a file, so it is passed over", stacklevel=4)
            return version, path
        if version == kept or any(name.endswith(".state") for name in files):
            not_whole.append(version.step)
            # At a stop, nodes also save steps that not all ranks may have reached.
            if not has_all and (not kept or version <= kept):
                incomplete.append(version.step)
    if not_whole:
        raise ValueError(f"step {not_whole[0]} is not whole in {folder}, nor any before it")
    return None


def read_newest(folder: str, rank: int) -> tuple[int, Any] | None:
    os.stat(folder)  # a wrong path is the caller's slip, and keeps its usual exception
    try:
        found = _find_newest(folder)
    except (OSError, ValueError) as error:
        raise StateUnavailable(str(error)) from None
    if not found:
        return None
    (_, step, world_size), path = found
    own = rank if world_size else 0
    if not 0 <= own < max(world_size, 1):
        raise ValueError(f"{path} has ranks 0 to {world_size - 1}, and no rank {rank}")
    content = _map(f"{path}/rank-{own}.state")
    return step, decode(content[_HEADER.size : -_DIGEST_SIZE], "cpu")
