"""State that outlives a rank. Whatever takes time to load is loaded by the first call."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def keep(step: int, state: object, replicated: bool = False) -> None:
    """Copies `state` into the launcher's memory, from where `restore` gets it after a restart.

    Every rank calls it, with the same rising steps. `state` may hold tensors, arrays and whatever
    else can be pickled. With `replicated`, all ranks have the same state: each node then keeps one
    copy, which fits a world of any size. Outside `launch`, this does nothing.
    """
    if "LAUNCH_KEEP" in os.environ:
        from ._keep_client import client

        client().keep(step, state, replicated)


def restore(device: Any = None) -> tuple[int, Any] | None:
    """The newest step that all ranks have kept, and this rank's state at it.

    It gives None only if the run has never kept a step, or after `--keep-from none`. If there is a
    state and it cannot be given, it raises `StateUnavailable`.

    Tensors that were on a GPU come back on this rank's, unless `device` names another place for
    them, such as "cpu".
    """
    if "LAUNCH_KEEP" not in os.environ:
        return None
    from ._keep_client import client

    return client().restore(device)


def read_kept(folder: str | os.PathLike[str], rank: int = 0) -> tuple[int, Any] | None:
    """Like `restore`, but from a `--keep-dir` and without a job. All tensors are on the CPU."""
    from ._kept_files import read_newest

    return read_newest(os.fspath(folder), rank)
