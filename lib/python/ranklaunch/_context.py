"""A running job, seen from the process that started it."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import subprocess
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing import resource_tracker, util
from typing import Any, Generic, TypeVar

from . import _call, _outcome, _parcel
from ._command import Command
from ._process import MESSAGE, RAISED, RETURNED, UNSENDABLE, Setup

T = TypeVar("T")

# Ahead of multiprocessing's own finalizers, which close the queues and locks that ranks may use.
_EXIT_PRIORITY = 100

_running: set[ProcessContext[Any]] = set()


@contextlib.contextmanager
def _ctrl_c_deferred() -> Iterator[None]:
    """A KeyboardInterrupt inside Popen would lose the pid of a process that has started."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    came: list[int] = []
    signal.signal(signal.SIGINT, lambda number, _: came.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if came:
            handler(signal.SIGINT, None)


class ProcessContext(Generic[T]):
    """The ranks of one `spawn`. Leaving a `with` block stops any that still run."""

    _launcher: subprocess.Popen[bytes] | None = None

    def __init__(
        self,
        fn: Callable[..., T],
        args: Sequence[object],
        nprocs: int | str,
        daemon: bool,
        options: Mapping[str, object],
    ) -> None:
        self._command = Command(nprocs, options)
        self._pids: list[int] = []
        self._unread = b""
        self._mail: dict[int, tuple[int, int, Any]] = {}  # by index: pid, kind and value
        self._failure: Exception | None = None
        self._finished = False
        self._sent: object = (fn, args)  # a lock or a shared array ends with its object
        self._owned = contextlib.ExitStack()
        try:
            self._start(fn, args, daemon)
        except BaseException:
            self._stop()
            self._owned.close()
            raise

    def pids(self) -> list[int]:
        """The ranks' process ids by index, once all are running. A restart changes them."""
        # The call itself does not wait for this: with few cores, the first ranks slow the rest.
        while not self._pids and not self._finished:
            self._listen(None)
        self._wait(0)
        if self._failure is not None and not self._pids:
            raise self._failure
        return list(self._pids)

    def join(self, timeout: float | None = None, grace_period: float | None = None) -> bool:
        """Waits up to `timeout` seconds. True once the job has succeeded; raises if it failed."""
        if grace_period is not None:
            warnings.warn(
                "grace_period has no effect, since the launcher is the one that stops the ranks; "
                "give spawn() linger and shutdown_timeout instead",
                RuntimeWarning,
                stacklevel=2,
            )
        self._wait(timeout)
        if self._failure is not None:
            raise self._failure
        return self._finished

    def results(self) -> list[T]:
        """Joins, and gives what each rank returned, by index."""
        self.join()
        values = []
        for index in range(len(self._pids)):
            kind, value = self._last_word(index)
            if kind == UNSENDABLE:
                message = f"the result of rank {index} is given as None, because of {value}"
                warnings.warn(message, RuntimeWarning, stacklevel=2)
            values.append(value if kind == RETURNED else None)
        return values  # type: ignore[return-value]

    def terminate(self) -> None:
        """Asks the job to stop: SIGTERM, and SIGKILL after `shutdown_timeout`."""
        if self._launcher is not None:
            self._launcher.terminate()

    def kill(self) -> None:
        """Kills the job at once."""
        if not self._finished:
            self._events.shutdown(socket.SHUT_WR)

    def __enter__(self) -> ProcessContext[T]:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def _start(self, fn: Callable[..., T], args: Sequence[object], daemon: bool) -> None:
        command = self._command
        on_disk = command.options.get("payload_via") == "file"
        with contextlib.ExitStack() as theirs:

            def connect(kind: int) -> tuple[socket.socket, int]:
                near, far = socket.socketpair(type=kind)
                for end in (near, far):
                    end.settimeout(None)  # whatever socket.setdefaulttimeout was given
                return self._owned.enter_context(near), theirs.enter_context(far).fileno()

            self._events, events_fd = connect(socket.SOCK_STREAM)
            self._mailbox, mailbox_fd = connect(socket.SOCK_SEQPACKET)
            self._mailbox.setblocking(False)
            self._report = self._owned.enter_context(_outcome.Report(command.options.get("report")))
            # It outlives the ranks, and so can remove the semaphores that killed ones leave.
            tracker_fd: int = resource_tracker.getfd()  # type: ignore[assignment]
            reads_stdin = "stdin" in command.options
            setup = Setup(mailbox_fd, tracker_fd, command.parent_variables, reads_stdin, on_disk)
            parcel = theirs.enter_context(_parcel.nameless_file(on_disk))
            shared = _call.write_call(parcel, fn, args, daemon, setup)
            # Passed as it is. As a --payload it would be copied a second time.
            for_ranks = sorted({parcel.fileno(), mailbox_fd, tracker_fd, *shared})
            argv = command.argv(
                parcel.fileno(), pass_fd=for_ranks, parent_fd=events_fd, report=self._report.path
            )
            fds = [*for_ranks, events_fd, *self._report.fds, *command.fds]
            util._flush_std_streams()  # type: ignore[attr-defined]
            with _ctrl_c_deferred():
                self._launcher = subprocess.Popen(argv, env=command.env, pass_fds=fds)
                _running.add(self)
                at_exit = self._stop if daemon else self._wait
                self._at_exit = util.Finalize(None, at_exit, exitpriority=_EXIT_PRIORITY)
                theirs.close()

    def _stop(self) -> None:
        if self._launcher is None:
            return
        try:
            self.terminate()
            self._wait()
        finally:
            self.kill()  # if the wait was interrupted too

    def _wait(self, timeout: float | None = None) -> None:
        deadline = None if timeout is None else time.monotonic() + timeout
        while not self._finished:
            left = None if deadline is None else max(0.0, deadline - time.monotonic())
            if not self._listen(left) and left == 0:
                return

    def _listen(self, timeout: float | None) -> bool:
        """Handles what the launcher and the ranks say next. False if they say nothing in time."""
        poller = select.poll()
        for channel in (self._events, self._mailbox):
            if channel.fileno() >= 0:
                poller.register(channel, select.POLLIN)
        ready = dict(poller.poll(None if timeout is None else min(timeout, 3600) * 1000))
        self._read_mail()
        if self._events.fileno() in ready:
            self._read_events()
        return bool(ready)

    def _read_events(self) -> None:
        import json

        data = self._events.recv(1 << 16)
        *lines, self._unread = (self._unread + data).split(b"\n")
        for event in map(json.loads, lines):
            if event["event"] == "started":
                self._pids = event["pids"]
        if not data:
            self._finish()

    def _read_mail(self) -> None:
        while self._mailbox.fileno() >= 0:
            try:
                message, fds, _, _ = socket.recv_fds(self._mailbox, MESSAGE.size, 1)
            except BlockingIOError:
                return
            if not message:
                self._mailbox.close()
                return
            index, pid, kind = MESSAGE.unpack(message)
            try:
                if not fds:
                    raise OSError("too many open files in the parent; raise ulimit -n")
                self._mail[index] = (pid, kind, _parcel.reader(fds[0]).load())
            except Exception as error:
                self._mail[index] = (pid, UNSENDABLE, f"{type(error).__name__}: {error}")
            finally:
                for fd in fds:
                    os.close(fd)

    def _last_word(self, index: int) -> tuple[int, Any]:
        pid, kind, value = self._mail.get(index, (0, RETURNED, None))
        # Another pid spoke in an earlier attempt.
        return (kind, value) if pid == self._pids[index] else (RETURNED, None)

    def _finish(self) -> None:
        assert self._launcher is not None
        status = self._launcher.wait()
        report = self._report.read()
        if status == 0 and signal.getsignal(signal.SIGCHLD) != signal.SIG_DFL:
            # Something else may have reaped it, which subprocess takes for success.
            status = report.get("exit_code", 0 if self._pids else 2)
        self._read_mail()
        if status == 2 and report.get("exit_code") != status:
            self._failure = _outcome.refusal(self._command)
        elif status != 0:
            words = {pid: self._last_word(index) for index, pid in enumerate(self._pids)}
            tracebacks = {pid: text for pid, (kind, text) in words.items() if kind == RAISED}
            self._failure = _outcome.failure(status, report, self._pids, tracebacks)
        self._finished = True
        self._sent = None
        self._owned.close()
        self._at_exit.cancel()
        _running.discard(self)


def _disown_jobs() -> None:
    # A job ends when the last copy of this socket closes, so no fork of ours may keep one.
    while _running:
        _running.pop()._events.close()


os.register_at_fork(after_in_child=_disown_jobs)
