"""Sees which environment variables an import depends on."""

from __future__ import annotations

import contextlib
import os
import weakref
from collections.abc import Callable, Iterator
from typing import Any


class _Bait(str):
    """Stands for a per-rank variable in a listing of the environment, and reports any use.

    Libraries go through all of os.environ for names with their own prefix, which is harmless.
    Keeping a copy, or looking RANK up in one, is not.
    """

    name: str
    used: Callable[[str], None]

    def __eq__(self, other: object) -> bool:
        equal = str(self) == other
        if equal:
            self.used(self.name)
        return equal

    def __str__(self) -> str:
        text = super().__str__()
        if text != self.name:  # a value always counts, and a name only when it matches
            self.used(self.name)
        return text

    def __int__(self) -> int:
        return int(str(self))

    __hash__ = str.__hash__


class VariableWatch:
    def __init__(
        self,
        forbidden: frozenset[str],
        stand_ins: dict[str, str | None],
        object_to: Callable[[str], None],
    ) -> None:
        """`object_to` is called, during the read, with each `forbidden` name that is read."""
        self.read: set[str] = set()
        self.on_write: Callable[[str], None] = lambda name: None
        self._forbidden = forbidden
        self._stand_ins = stand_ins
        self._object_to = object_to
        self._baits: list[weakref.ref[_Bait]] = []
        self._listed: dict[int, object] = {}

    def kept_a_copy(self) -> bool:
        return any(bait() is not None for bait in self._baits)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        plain: Any = type(os.environ)
        watch = self

        class Watched(plain):  # type: ignore[misc]
            def __getitem__(self, key: Any) -> Any:
                if isinstance(key, _Bait):
                    return watch._bait(key.name, watch._stand_ins[key.name] or "")
                if isinstance(key, (str, bytes)) and id(key) not in watch._listed:
                    stand_in = watch._on_read(os.fsdecode(key))
                    if stand_in is not None:
                        return stand_in if isinstance(key, str) else os.fsencode(stand_in)
                return super().__getitem__(key)

            def __setitem__(self, key: Any, value: Any) -> None:
                super().__setitem__(key, value)
                watch.on_write(os.fsdecode(key))

            def __delitem__(self, key: Any) -> None:
                super().__delitem__(key)
                watch.on_write(os.fsdecode(key))

            def __iter__(self) -> Iterator[Any]:
                for key in super().__iter__():
                    watch._listed[id(key)] = key  # held, so that the id stays its own
                    yield key
                if self is os.environ:
                    yield from (watch._bait(name, name) for name in watch._stand_ins)

        os.environ.__class__ = os.environb.__class__ = Watched
        try:
            yield
        finally:
            os.environ.__class__ = os.environb.__class__ = plain

    def _on_read(self, name: str) -> str | None:
        self.read.add(name)
        if name not in self._forbidden:
            return None
        self._object_to(name)
        return self._stand_ins.get(name)  # so that it goes on, and shows what else it imports

    def _bait(self, name: str, text: str) -> _Bait:
        bait = _Bait(text)
        bait.name, bait.used = name, self._object_to
        self._baits.append(weakref.ref(bait))
        return bait
