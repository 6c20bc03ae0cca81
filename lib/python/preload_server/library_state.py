"""What well-known libraries set up once a process, and how a forked rank gets its own."""

from __future__ import annotations

import os
import random
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .steps import package_of

# Older releases of torch generate modules into a temporary folder that this one makes.
TEMPLATES = "torch.distributed.nn.jit.instantiator"

_AUTHKEYS = ("multiprocessing.process", "multiprocess.process")

# Draws the examples in its docstrings.
_HARMLESS_ENTROPY = ("scipy.stats._new_distributions",)

# Draws the first number for its hyperlinks from Python's generator; much depends on rich.
HARMLESS_DRAWER = "rich.style"


def _loaded(name: str) -> Any:
    return sys.modules.get(name)


def handles_entropy_of(module: str) -> bool:
    """Whether what `module` draws from the system is renewed below, or does no harm if shared."""
    known = module in (*_AUTHKEYS, "transformers.utils.hub", *_HARMLESS_ENTROPY)
    return known or package_of(module) in ("numpy", "torch")


def generator_fault() -> str | None:
    """Renewing a generator would undo an import's seed, and not undo what it has drawn."""
    if numpy := sys.modules.get("numpy.random"):
        bits = numpy.mtrand._rand._bit_generator
        if not bits._seed_seq or _position(bits) != _position(type(bits)(bits._seed_seq)):
            return "seeds or draws from numpy's generator"
    torch = sys.modules.get("torch")
    if torch and hasattr(torch, "default_generator"):
        seed = torch.default_generator.initial_seed()
        unused = torch.Generator().manual_seed(seed).get_state()
        # torch's own seeds have 64 bits, and people's have at most 32.
        if seed < 2**32 or not torch.equal(torch.default_generator.get_state(), unused):
            return "seeds or draws from torch's generator"
    return None


def forget_device_count() -> None:
    """Up to 2.3, torch keeps its first answer. An import that asks anew shows what that reads."""
    count = getattr(_loaded("torch.cuda"), "device_count", None)
    getattr(count, "cache_clear", lambda: None)()


def _position(bits: Any) -> tuple[bytes, int]:
    state = bits.state["state"]
    return state["key"].tobytes(), state["pos"]


class TemplateFolder:
    """Takes torch's folder of generated modules off the disk, to make one for each rank."""

    def __init__(self) -> None:
        self._module = _loaded(TEMPLATES)
        self._files: dict[str, bytes] = {}
        self._path: str | None = getattr(self._module, "INSTANTIATED_TEMPLATE_DIR_PATH", None)
        if self._path:
            self._files = {file.name: file.read_bytes() for file in Path(self._path).glob("*.py")}
            self._module._TEMP_DIR.cleanup()

    def renew(self) -> None:
        if not self._path:
            return
        path = tempfile.mkdtemp()
        for name, content in self._files.items():
            Path(path, name).write_bytes(content)
        self._module._TEMP_DIR.name = self._module.INSTANTIATED_TEMPLATE_DIR_PATH = path
        sys.path[:] = [path if entry == self._path else entry for entry in sys.path]


def renew(generators: Iterable[weakref.ref[random.Random]]) -> None:
    """Runs in each rank. Python's own generator sees to itself."""
    for generator in filter(None, (reference() for reference in generators)):
        generator.seed()
    if module := _loaded("numpy.random"):
        bits = module.mtrand._rand._bit_generator
        bits.state = type(bits)().state
    if (module := _loaded("torch")) and hasattr(module, "default_generator"):
        module.default_generator.seed()
    for module in filter(None, map(_loaded, _AUTHKEYS)):
        module.current_process().authkey = os.urandom(32)
    if module := _loaded("transformers.utils.hub"):
        module.SESSION_ID = os.urandom(16).hex()
    threading.main_thread()._set_native_id()  # type: ignore[attr-defined]
