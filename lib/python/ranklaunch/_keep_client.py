"""A rank's side of the launcher's socket for kept state. lib/keep/rank_port.hpp has the packets."""

from __future__ import annotations

import functools
import mmap
import operator
import os
import socket
import sys
import threading
import warnings
from typing import Any

from . import _nccl
from ._errors import StateUnavailable
from ._mapping import Mapping
from ._state import Layout, decode

_UNAVAILABLE = "StateUnavailable: "


class Client:
    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._socket.settimeout(None)  # the script may have set a default
        self._socket.connect("\0" + os.environ["LAUNCH_KEEP"])
        self._rank = int(os.environ.get("RANK", 0))
        self._lock = threading.RLock()
        self._busy = False
        self._mappings: dict[str, Mapping] = {}
        self._gpus: set[Any] = set()
        self._last_step = -1
        self._has_sent_digest = False
        self._copied_by_another = False
        self._has_given_up = False

    def keep(self, step: int, state: object, replicated: bool) -> None:
        step = operator.index(step)
        with self._lock:
            if not max(self._last_step, 0) <= step < 2**63:
                least = max(self._last_step, 0)
                raise ValueError(f"keep() got step {step}, but steps must rise from {least} on")
            # A signal handler may call this in the middle of another call, which then has to do.
            if step == self._last_step or self._busy or self._has_given_up:
                return
            self._busy = True
            try:
                self._keep(step, state, bool(replicated))
                self._last_step = step
            finally:
                self._busy = False

    def _keep(self, step: int, state: object, replicated: bool) -> None:
        layout = None if replicated and self._copied_by_another else Layout(state)
        if layout:
            self._gpus = layout.gpus()
        # A collective that is still queued may yet be aborted.
        for gpu in self._gpus:
            sys.modules["torch"].cuda.current_stream(gpu).synchronize()
        self._has_given_up = _nccl.has_given_up()
        if self._has_given_up:
            self._socket.send(b"unsound")
            warnings.warn("keep() keeps no further step: a collective has failed", stacklevel=4)
            return
        if layout:
            self._copy(step, layout, replicated)
        if replicated and self._copied_by_another:
            self._socket.send(f"sound {step}".encode())

    def _copy(self, step: int, layout: Layout, replicated: bool) -> None:
        request = f"keep {self._rank} {step} {layout.size} {int(replicated)}"
        if replicated and layout.shard_type:
            raise ValueError(
                f"replicated=True gives every rank one rank's state, but this state has shards "
                f"({layout.shard_type}), which differ from rank to rank; leave it out"
            )
        if replicated and not self._has_sent_digest:
            request += f" {layout.digest_of_weights()}"
        words, fds = self._ask(request)
        self._has_sent_digest |= replicated
        self._copied_by_another = words[0] == "copied-by-another"
        if words[0] != "room":
            return
        name, capacity, *others = words[1:]
        with open(fds[0], "rb", buffering=0) as file:
            for gone in self._mappings.keys() - {name, *others}:
                self._mappings.pop(gone).release()
            if name not in self._mappings:
                self._mappings[name] = Mapping(file.fileno(), int(capacity))
        if self._gpus:
            self._mappings[name].pin()
        layout.write_to(self._mappings[name].memory)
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
            while self._mappings:
                self._mappings.popitem()[1].release()
            raise
        kind, _, why = packet.decode(errors="replace").partition(" ")
        if kind == "no-memory":
            raise MemoryError(why)
        if kind == "error" and why.startswith(_UNAVAILABLE):
            raise StateUnavailable(why.removeprefix(_UNAVAILABLE))
        if kind in ("error", ""):
            raise RuntimeError(f"cannot {request.split()[0]} the state: {why or 'launch is gone'}")
        return [kind, *why.split()], fds


@functools.cache
def client() -> Client:
    return Client()


os.register_at_fork(after_in_child=client.cache_clear)
