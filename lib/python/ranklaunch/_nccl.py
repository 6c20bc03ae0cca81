"""Tells whether the results of this rank's collectives can be trusted."""

from __future__ import annotations

import os
import sys
from typing import Any

_HANDLING = "TORCH_NCCL_ASYNC_ERROR_HANDLING"
_ABORTS = ("1", "2")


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
    except (AttributeError, RuntimeError):
        return False  # another backend, such as gloo, whose failures raise
    if hasattr(backend, "get_error"):
        return bool(backend.get_error().name != "SUCCESS")
    if type(backend).__name__ == "ProcessGroupNCCL" and os.environ.get(_HANDLING) in _ABORTS:
        raise RuntimeError(
            "before 2.7, torch does not tell when it has aborted a collective, so keep() could "
            f"keep wrong weights; upgrade torch, or start launch with --env {_HANDLING}=3"
        )
    return False
