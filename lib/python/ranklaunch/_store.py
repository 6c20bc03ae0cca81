"""Lets a script that names its own port keep working.

Scripts written for torch.multiprocessing set MASTER_PORT themselves, or pass a tcp:// address, and
count on rank 0 to listen there. Once PyTorch is told that the launcher serves the store, it listens
nowhere, whatever the port, and the ranks wait for ever. So it is told that for one port alone.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import Any

_SERVED = "TORCHELASTIC_USE_AGENT_STORE"


class _Watcher:
    """Sits among the import finders, finding nothing, until PyTorch's rendezvous has loaded."""

    def __init__(self, ports: set[str | None]) -> None:
        self._ports = ports
        self._done = False

    def find_spec(self, *_: object, **__: object) -> None:
        module: Any = sys.modules.get("torch.distributed.rendezvous")
        if self._done or not hasattr(module, "_create_c10d_store"):
            return
        self._done = True
        create = module._create_c10d_store

        def create_for_port(hostname: str, port: int, *args: object, **kwargs: object) -> object:
            os.environ[_SERVED] = str(str(port) in self._ports)
            return create(hostname, port, *args, **kwargs)

        module._create_c10d_store = create_for_port


def serve_only_launchers_port(parent_variables: Mapping[str, str]) -> None:
    # The parent may be a rank itself, with a launcher of its own.
    ports = {
        variables.get("MASTER_PORT")
        for variables in (os.environ, parent_variables)
        if variables.get(_SERVED) == "True"
    }
    # For the rank's own children, which have no watcher.
    os.environ[_SERVED] = str({**os.environ, **parent_variables}["MASTER_PORT"] in ports)
    watcher = _Watcher(ports)
    watcher.find_spec()  # --preload may have imported it already
    sys.meta_path.insert(0, watcher)
