"""Tells whether the results of this rank's collectives can be trusted."""

from __future__ import annotations

import sys
from typing import Any


def has_given_up() -> bool:
    """Whether torch's watchdog has given up on a collective.

    It notes the error, aborts the collective, and only then ends the process. In between, the
    script runs on with whatever the collective has left in its tensors, and no call raises.
    """
    c10d = sys.modules.get("torch.distributed.distributed_c10d")
    return any(map(_has_failed, list(getattr(c10d, "_pg_map", ()))))


def _has_failed(group: Any) -> bool:
    try:
        backend = group._get_backend(sys.modules["torch"].device("cuda"))
        return bool(backend.get_error().name != "SUCCESS")
    except (AttributeError, RuntimeError):
        return False  # another backend, such as gloo, whose failures raise
