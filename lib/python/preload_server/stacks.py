"""The stack hook has run in the server, but each forked rank needs a dump file of its own."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import signal

from . import hazards

# Both are also in lib/python/hook/sitecustomize.py, which can import nothing.
_SIGNAL = signal.SIGRTMAX - 3
_NAME = "/hook/stack."


def detach() -> str | None:
    """Closes the server's own file. Returns the start of its path, if the hook made one."""
    for fd, target in hazards.descriptors().items():
        if target.endswith(f"{_NAME}{os.getpid()}"):
            faulthandler.unregister(_SIGNAL)
            os.close(fd)
            return target.removesuffix(str(os.getpid()))
    return None


def attach(prefix: str) -> None:
    with contextlib.suppress(OSError):  # training matters more than its stack
        fd = os.open(f"{prefix}{os.getpid()}", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        faulthandler.register(_SIGNAL, file=fd, all_threads=False)
