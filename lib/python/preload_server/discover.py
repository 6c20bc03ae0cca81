"""Works out what to preload by following the program's imports as Python would, running none."""

from __future__ import annotations

import ast
import importlib.util
import os
import sys
import warnings
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from . import scan
from .origins import Origin, Origins
from .setup import Setup, is_bundle
from .steps import Agenda, Import, Place, Step, left_out, lineage, package_of

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_CURES = {
    scan.ENVIRON: "; give --env instead, or use --standby",
    "sys.path": "; set PYTHONPATH instead, or use --standby",
}


class _File(NamedTuple):
    path: str
    package: str  # what its relative imports start from
    scope: scan.Scope
    is_main: bool

    def at(self, line: int) -> str:
        return f"{os.path.basename(self.path)}:{line}"


def _read(path: str) -> bytes:
    archive, name = os.path.split(path)
    if os.path.isfile(archive):
        with zipfile.ZipFile(archive) as members:
            return members.read(name)
    with open(path, "rb") as file:
        return file.read()


def _imports_of(node: ast.AST, package: str) -> list[Import]:
    if isinstance(node, ast.Import):
        return [Import(alias.name) for alias in node.names]
    if not isinstance(node, ast.ImportFrom):
        return []
    try:
        module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
    except ImportError:
        return []
    return [Import(module, tuple(alias.name for alias in node.names))]


class _Walk:
    def __init__(self, origins: Origins, varying: frozenset[str] = frozenset()) -> None:
        self.agenda = Agenda()
        self.barrier: str | None = None  # the first change, after which nothing is preloaded
        self.held_back: list[Import] = []
        self._origins = origins
        self._varying = varying
        self._place = Place.TOP
        self._seen: set[str] = set()
        # By bare name, across files: a wrong match costs speed, and never a result.
        self._definitions: dict[str, list[tuple[_File, ast.AST]]] = defaultdict(list)
        self._followed: set[str] = set()

    def program(self, program: str, is_module: bool) -> None:
        if not is_module:
            bundle = is_bundle(program)
            self.agenda.main_file = os.path.join(program, "__main__.py") if bundle else program
            self._file(self.agenda.main_file, "", is_main=True, certain=True)
            return
        source = self._origins.source(program)
        if source and source.folders:
            program += ".__main__"
            source = self._origins.source(program)
        for parent in lineage(program)[:-1]:
            self._own_module(parent, certain=True)
        if source and source.file:
            self.agenda.main_file = source.file
            self._file(source.file, program.rpartition(".")[0], is_main=True, certain=True)

    def named_own_module(self, module: str) -> list[Step]:
        """The installed packages at the top of one of the user's modules, in its place."""
        apart = _Walk(self._origins)
        apart._place = Place.NAMED
        apart._import(Import(module), certain=True)
        return apart.agenda.steps

    def _own_module(self, module: str, certain: bool) -> None:
        if module in self._seen:
            return
        self._seen.add(module)
        source = self._origins.source(module)
        if source and source.file:
            package = module if source.folders else module.rpartition(".")[0]
            self._file(source.file, package, is_main=False, certain=certain)

    def _file(self, path: str, package: str, is_main: bool, certain: bool) -> None:
        try:
            text = _read(path)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                tree = ast.parse(text)
        except (OSError, KeyError, SyntaxError, ValueError, RecursionError):
            # The ranks will report it, if it is a fault.
            self.barrier = self.barrier or f"{os.path.basename(path)} cannot be read"
            return
        file = _File(path, package, scan.Scope(tree), is_main)
        self._survey(file, tree, scan.SUSPECT.search(text) is not None)
        self._block(file, tree.body, certain)

    def _survey(self, file: _File, tree: ast.Module, suspect: bool) -> None:
        """Notes what the file may do at any time."""
        for node in scan.statements(tree.body):
            if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
                self._definitions[node.name].append((file, node))
                self._followed.discard(node.name)
            for found in _imports_of(node, file.package):
                self.agenda.mentioned.add(package_of(found.module))
        for change in file.scope.changes(ast.walk(tree) if suspect else ()):
            if change.variables is None:
                self.agenda.writes_unknown = self.agenda.writes_unknown or file.at(change.line)
            else:
                self.agenda.written.update(change.variables)

    def _block(self, file: _File, body: Iterable[ast.AST], certain: bool) -> None:
        """`certain`: these statements run, and the script has not begun its real work yet."""
        for node in body:
            for found in _imports_of(node, file.package):
                if self._import(found, certain) is Origin.MISSING and not self.barrier:
                    certain = False  # the block ends here, with an ImportError
            if certain and self._take_setting(file, node):
                continue
            self._look_for_change(file, list(scan.run_at_once(node)))
            if isinstance(node, ast.If):
                guard = scan.is_main_guard(node)
                if file.is_main if guard else not scan.is_for_type_checkers(node):
                    self._block(file, node.body, certain and guard)
                self._block(file, node.orelse, False)
            elif isinstance(node, ast.Try):
                self._block(file, node.body, certain)
                self._block(file, [*node.handlers, *node.orelse], False)
                self._block(file, node.finalbody, certain)
            elif not isinstance(node, _FUNCTIONS):
                self._block(file, scan.blocks(node), certain and isinstance(node, ast.With))
            if file.is_main and isinstance(node, (ast.For, ast.While)):
                certain = False

    def _take_setting(self, file: _File, node: ast.AST) -> bool:
        setting = None if self.barrier else file.scope.setting(node)
        if setting is None or setting.key in self._varying:
            return False
        self.agenda.settings.append(setting)
        if setting.action in ("append", "insert"):
            setting.apply()  # the user's modules may be there
        else:
            self.agenda.written -= Counter([setting.key])
        return True

    def _look_for_change(self, file: _File, nodes: list[ast.AST]) -> None:
        pending = [(file, nodes)]
        while pending and not self.barrier:
            file, nodes = pending.pop()
            self.barrier = self._first_change(file, nodes)
            for name in set(file.scope.callees(nodes)) - self._followed:
                self._followed.add(name)
                pending += [(f, list(ast.walk(node))) for f, node in self._definitions[name]]

    def _first_change(self, file: _File, nodes: list[ast.AST]) -> str | None:
        for change in file.scope.changes(nodes):
            return (
                f"{file.at(change.line)} changes {change.what} first{_CURES.get(change.what, '')}"
            )
        for touch in file.scope.touches(nodes):
            origin = self._origins.of_package(touch.package)
            # Most scripts call the standard library early on, to set up warnings and logging.
            if origin is Origin.INSTALLED or (origin is Origin.STANDARD and not touch.is_call):
                return f"{file.at(touch.line)} sets up {touch.package} first"
        return None

    def _import(self, found: Import, certain: bool) -> Origin:
        origin = self._origins.of_package(package_of(found.module))
        if origin is Origin.OWN:
            for module in found.paths():
                self._own_module(module, certain)
        elif origin is Origin.INSTALLED and self.barrier:
            self.agenda.postponed.update(found.paths())
            if certain:
                self.held_back.append(found)
        elif origin is Origin.INSTALLED and certain:
            self.agenda.steps.append(Step((found,), self._place, False, len(self.agenda.settings)))
        return origin


def _only_named(walk: _Walk, origins: Origins, modules: list[str]) -> list[str]:
    """Cuts the agenda down to `modules`. Returns those that a change holds back."""
    agenda = walk.agenda
    at_top = [path for step in agenda.steps for path in step.imports[0].paths()]
    settings = {
        path: step.settings for step in agenda.steps[::-1] for path in step.imports[0].paths()
    }
    agenda.steps, held_back = [], []
    order = {path: at_top.index(path) for path in at_top}
    for module in sorted(dict.fromkeys(modules), key=lambda name: order.get(name, len(at_top))):
        valid = all(part.isidentifier() for part in module.split("."))
        origin = origins.of_package(package_of(module)) if valid else Origin.MISSING
        if origin is Origin.MISSING:
            agenda.notes.append(f"there is no module named {module}")
        elif origin is Origin.OWN:
            agenda.notes.append(left_out([module], "it is your own, not an installed package"))
            agenda.steps += walk.named_own_module(module)
        elif module in at_top:
            agenda.steps.append(Step.of(module, settings=settings[module]))
        elif any(p in agenda.postponed and p not in at_top for p in lineage(module)):
            held_back.append(module)
        else:
            agenda.steps.append(Step.of(module, Place.NAMED, settings=len(agenda.settings)))
    return held_back


def discover(origins: Origins, setup: Setup) -> Agenda:
    """With --preload=MODULES, the program only decides their order, and which of them must wait."""
    path, modules = list(sys.path), setup.modules
    walk = _Walk(origins, setup.varying)
    walk.program(setup.program, setup.is_module)
    agenda = walk.agenda
    if modules:
        held_back = _only_named(walk, origins, modules)
    else:
        early = {package_of(step.imports[0].module) for step in agenda.steps}
        packages = dict.fromkeys(package_of(found.module) for found in walk.held_back)
        held_back = [package for package in packages if package not in early]
    if held_back:
        agenda.notes.append(left_out(held_back, str(walk.barrier)))
    sys.path[:] = path
    return agenda
