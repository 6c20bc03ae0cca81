"""The stack hook has run in the server, but each rank needs its own dump file and thread."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import signal
import sys
from typing import Any

from . import hazards

# Both are also in lib/python/hook/sitecustomize.py, which can import nothing.
_SIGNAL = signal.SIGRTMAX - 3
_NAME = "/hook/stack."

_awaiting_torch: list[Any] = []


def detach() -> str | None:
    """Closes the server's own file. Returns the start of its path, if the hook made one."""
    _awaiting_torch.extend(one for one in sys.meta_path if hasattr(one, "start_inspector"))
    for finder in _awaiting_torch:
        sys.meta_path.remove(finder)
    for fd, target in hazards.descriptors().items():
        if target.endswith(f"{_NAME}{os.getpid()}"):
            faulthandler.unregister(_SIGNAL)
            os.close(fd)
            return target.removesuffix(str(os.getpid()))
    return None


def attach(prefix: str) -> None:
    for finder in _awaiting_torch:
        if "torch.distributed" in sys.modules:
            finder.start_inspector()
        else:
            sys.meta_path.insert(0, finder)
    with contextlib.suppress(OSError):  # training matters more than its stack
        fd = os.open(f"{prefix}{os.getpid()}", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        faulthandler.register(_SIGNAL, file=fd, all_threads=False)
