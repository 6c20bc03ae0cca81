"""A rank's side of the launcher's socket for kept state. lib/keep/rank_port.hpp has the packets."""

from __future__ import annotations

import functools
import mmap
import operator
import os
import socket
import threading
import warnings
from typing import Any

from . import _nccl
from ._state import Layout, decode


class Client:
    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._socket.settimeout(None)  # the script may have set a default
        self._socket.connect("\0" + os.environ["LAUNCH_KEEP"])
        self._rank = int(os.environ["RANK"])
        self._lock = threading.RLock()
        self._busy = False
        self._maps: dict[str, mmap.mmap] = {}  # kept, since mapping pages costs more than copying
        self._last_step = -1
        self._copied_by_another = False

    def keep(self, step: int, state: object, replicated: bool) -> None:
        step = operator.index(step)
        with self._lock:
            if not max(self._last_step, 0) <= step < 2**63:
                least = max(self._last_step, 0)
                raise ValueError(f"keep() got step {step}, but steps must rise from {least} on")
            # A signal handler may call this in the middle of another call, which then has to do.
            if step == self._last_step or self._busy:
                return
            self._busy = True
            try:
                if not (replicated and self._copied_by_another):
                    self._copy(step, Layout(state), replicated)
                self._last_step = step
            finally:
                self._busy = False

    def _copy(self, step: int, layout: Layout, replicated: bool) -> None:
        words, fds = self._ask(f"keep {self._rank} {step} {layout.size} {int(bool(replicated))}")
        self._copied_by_another = words[0] == "copied-by-another"
        if words[0] != "room":
            return
        name, capacity, *others = words[1:]
        with open(fds[0], "rb", buffering=0) as file:
            self._maps = {key: old for key, old in self._maps.items() if key in (name, *others)}
            if name not in self._maps:
                flags = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
                self._maps[name] = mmap.mmap(file.fileno(), int(capacity), flags)
        layout.write_to(self._maps[name])
        # Asked last, since the copy is what waits for the GPU.
        if _nccl.has_given_up():
            warnings.warn("keep() keeps no further step: a collective has failed", stacklevel=4)
        else:
            self._socket.send(b"done")

    def restore(self, device: Any) -> tuple[int, Any] | None:
        with self._lock:
            words, fds = self._ask(f"restore {self._rank}")
        if words[0] == "none":
            return None
        # The launcher never changes this memory again, and the rank's own changes stay private.
        with open(fds[0], "rb", buffering=0) as file:
            memory = mmap.mmap(file.fileno(), int(words[2]), access=mmap.ACCESS_COPY)
        return int(words[1]), decode(memoryview(memory), device)

    def _ask(self, request: str) -> tuple[list[str], list[int]]:
        try:
            self._socket.send(request.encode())
            packet, fds, _, _ = socket.recv_fds(self._socket, 1 << 16, 1)
        except BaseException:
            client.cache_clear()  # or the next request would get this one's reply
            self._socket.close()
            raise
        kind, _, why = packet.decode(errors="replace").partition(" ")
        if kind == "no-memory":
            raise MemoryError(why)
        if kind in ("error", ""):
            raise RuntimeError(f"cannot {request.split()[0]} the state: {why or 'launch is gone'}")
        return [kind, *why.split()], fds


@functools.cache
def client() -> Client:
    return Client()


os.register_at_fork(after_in_child=client.cache_clear)
