"""The life of a rank: multiprocessing's own start-up, the call, and a message to the parent."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import socket
import struct
import sys
from collections.abc import Callable
from multiprocessing import resource_tracker, spawn
from multiprocessing.context import SpawnProcess
from typing import Any, NamedTuple

from . import _parcel, _store

# A message is the rank's index, its session and one of the kinds below, with a parcel attached.
MESSAGE = struct.Struct("iii")
RETURNED, RAISED, UNSENDABLE = range(3)


class Setup(NamedTuple):
    mailbox_fd: int  # a packet socket to the parent, which all ranks share
    tracker_fd: int
    parent_variables: dict[str, str]  # win over the launcher's
    reads_stdin: bool
    on_disk: bool


class _Mailbox:
    def __init__(self, setup: Setup, index: int) -> None:
        self._setup = setup
        self._index = index
        self._pid = os.getpid()
        # The pid that the launcher knows, even where it started a wrapper of this interpreter.
        self._session = os.getsid(0)

    def send(self, kind: int, value: object) -> None:
        if os.getpid() != self._pid:
            return  # a fork of the rank has returned through here too
        with _parcel.nameless_file(self._setup.on_disk) as file:
            writer = _parcel.Writer(file)
            # Plain pickling: what multiprocessing would share dies with this process.
            pickle.dump(value, writer, _parcel.PROTOCOL, buffer_callback=writer.set_aside)
            writer.finish()
            with socket.socket(fileno=os.dup(self._setup.mailbox_fd)) as channel:
                channel.settimeout(None)
                message = MESSAGE.pack(self._index, self._session, kind)
                socket.send_fds(channel, [message], [file.fileno()])

    def send_result(self, result: object) -> None:
        try:
            self.send(RETURNED, result)
        except Exception as error:
            # Under torch.multiprocessing a result is dropped, so it must not fail the job here.
            self.send(UNSENDABLE, f"{type(error).__name__}: {error}")

    def send_exception(self) -> None:
        import traceback

        text = traceback.format_exc()
        # The launcher reads it there to tell the culprit from its victims, and keeps it in logs.
        print(text, end="", file=sys.stderr, flush=True)
        self.send(RAISED, text)


class RankProcess(SpawnProcess):
    """Made in the parent, so that a rank's `current_process` and `parent_process` are right."""

    work: Callable[[], None]

    def run(self) -> None:
        self.work()


def _load_call(parcel: pickle.Unpickler, preparation: dict[str, Any], count: int) -> list[Any]:
    # This mark is how a script without a __main__ guard is kept from spawning without end.
    current: Any = multiprocessing.current_process()
    current._inheriting = True
    try:
        spawn.prepare(preparation)
        return [parcel.load() for _ in range(count + 1)]
    finally:
        del current._inheriting


def main(parcel_fd: int, index: int) -> int:
    parcel = _parcel.reader(parcel_fd)
    preparation, process, setup, count = parcel.load()
    mailbox = _Mailbox(setup, index)
    os.set_inheritable(setup.mailbox_fd, False)
    resource_tracker._resource_tracker._fd = setup.tracker_fd  # type: ignore[attr-defined]
    _store.serve_only_launchers_port(setup.parent_variables)
    os.environ.update(setup.parent_variables)
    process.name = preparation["name"] = f"Rank-{index}"
    try:
        fn, *args = _load_call(parcel, preparation, count)
    except Exception:
        mailbox.send_exception()
        return 1
    os.close(parcel_fd)

    def work() -> None:
        if setup.reads_stdin:
            sys.stdin = open(0, closefd=False)  # multiprocessing has just put /dev/null there
        try:
            result = fn(index, *args)
        except KeyboardInterrupt:
            raise SystemExit(130) from None
        except Exception:
            mailbox.send_exception()
            raise SystemExit(1) from None
        if result is not None:
            mailbox.send_result(result)

    process.work = work
    status: int = process._bootstrap(setup.mailbox_fd)
    return status
