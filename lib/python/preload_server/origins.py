"""Finds modules without importing them, and tells installed ones from the user's own."""

from __future__ import annotations

import enum
import importlib.util
import os
import site
import sys
from importlib.machinery import ModuleSpec
from typing import NamedTuple


class Origin(enum.Enum):
    MISSING = enum.auto()
    STANDARD = enum.auto()
    INSTALLED = enum.auto()
    OWN = enum.auto()  # editable installs too: it is there to be edited


class Source(NamedTuple):
    file: str | None  # a namespace package has none
    folders: list[str]  # where its submodules are


def is_inside(path: str, folder: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(folder, ""))


def locations(spec: ModuleSpec) -> list[str]:
    if spec.has_location and spec.origin:
        return [spec.origin]
    return list(spec.submodule_search_locations or [])


class Origins:
    def __init__(self, own_package: str | None = None) -> None:
        self._own_package = own_package
        self._sites = [*site.getsitepackages(), site.getusersitepackages()]
        version = f"python{sys.version_info[0]}.{sys.version_info[1]}"
        self._standard = [
            os.path.dirname(os.__file__),
            *(entry for entry in sys.path if entry.endswith(f"{version}/lib-dynload")),
        ]

    def of_package(self, name: str) -> Origin:
        spec = self._find(name)
        return self.of_spec(spec) if spec else Origin.MISSING

    def of_spec(self, spec: ModuleSpec) -> Origin:
        if spec.name == self._own_package:
            return Origin.OWN
        if spec.name.partition(".")[0] == "ranklaunch":
            return Origin.INSTALLED  # ours, also where it is on PYTHONPATH
        if spec.origin in ("built-in", "frozen"):
            return Origin.STANDARD
        found = {self.of_path(path) for path in locations(spec)}
        if Origin.OWN in found:
            return Origin.OWN
        return Origin.STANDARD if found == {Origin.STANDARD} else Origin.INSTALLED

    def of_path(self, path: str) -> Origin:
        if {"site-packages", "dist-packages"}.intersection(path.split(os.sep)):
            return Origin.INSTALLED
        if any(is_inside(path, folder) for folder in self._sites):
            return Origin.INSTALLED
        if any(is_inside(path, folder) for folder in self._standard):
            return Origin.STANDARD
        return Origin.OWN

    def source(self, module: str) -> Source | None:
        package, *rest = module.split(".")
        spec = self._find(package)
        if spec is None:
            return None
        file = spec.origin if spec.has_location else None
        source: Source | None = Source(file, list(spec.submodule_search_locations or []))
        for name in rest:
            source = source and self._submodule(source.folders, name)
        return source

    @staticmethod
    def _submodule(folders: list[str], name: str) -> Source | None:
        # The import system's own finder needs the parent to have been imported.
        paths = [os.path.join(folder, name) for folder in folders]
        for path in paths:
            if os.path.isfile(os.path.join(path, "__init__.py")):
                return Source(os.path.join(path, "__init__.py"), [path])
            if os.path.isfile(path + ".py"):
                return Source(path + ".py", [])
        portions = list(filter(os.path.isdir, paths))
        return Source(None, portions) if portions else None

    @staticmethod
    def _find(package: str) -> ModuleSpec | None:
        try:
            return importlib.util.find_spec(package)
        except (ImportError, ValueError):
            return None
