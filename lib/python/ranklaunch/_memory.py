"""The memory that is left, by the rule that the launcher applies to --payload."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path

_RESERVE = 32 << 20

# For each version of cgroups: the mount, the limit, the use, and the prefix in memory.stat.
_V1 = ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_")
_V2 = ("/sys/fs/cgroup", "memory.max", "memory.current", "")


def available() -> float:
    """In bytes; infinite where the system does not say."""
    machine = _fields(Path("/proc/meminfo")).get("MemAvailable:", math.inf) * 1024
    return max(0, min([machine, *_left_in_cgroups()]) * 0.99 - _RESERVE)


def _left_in_cgroups() -> Iterator[int]:
    for line in _read(Path("/proc/self/cgroup")).splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, limit_file, use_file, prefix = _V1 if controllers else _V2
        # In a container only the top of this path may exist, and is then the container's own.
        own = Path(path.lstrip("/"))
        for folder in (Path(mount, part) for part in (own, *own.parents)):
            limit, use = _read(folder / limit_file), _read(folder / use_file)
            if limit.isdigit() and use.isdigit():
                stat = _fields(folder / "memory.stat")
                cache = sum(stat.get(f"{prefix}{age}_file", 0) for age in ("active", "inactive"))
                yield int(limit) - int(use) + cache


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape").strip()
    except OSError:
        return ""


def _fields(path: Path) -> dict[str, int]:
    return {words[0]: int(words[1]) for words in map(str.split, _read(path).splitlines())}
