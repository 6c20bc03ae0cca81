"""Reads Python source for what would make a later import come out differently."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from .library_state import VARIABLE_SETTERS
from .steps import Setting, package_of

ENVIRON = "os.environ"

# Walking a tree is slow, and a file without one of these words changes nothing itself.
_WORDS = ["environ", "putenv", "unsetenv", "addsitedir", "chdir", "setaffinity", r"\bsys\b"]
SUSPECT = re.compile("|".join([*_WORDS, *VARIABLE_SETTERS]).encode())

_ALIASES = {"os.environb": ENVIRON}
_WATCHED = {ENVIRON, "sys.path", "sys.meta_path", "sys.modules", "sys.argv"}
_KEYED = {"setdefault", "pop", "__setitem__", "__delitem__"}
_MUTATORS = _KEYED | {"update", "clear", "popitem", "append", "insert", "extend", "remove"}
_FUNCTIONS = {
    "putenv": ENVIRON,
    "unsetenv": ENVIRON,
    "addsitedir": "sys.path",
    "chdir": "the working folder",
    "sched_setaffinity": "the CPU affinity",
}
_LITERAL_SETTERS = {  # with the types of their arguments
    "os.environ.set": [str, str],
    "os.environ.setdefault": [str, str],
    "sys.path.append": [str],
    "sys.path.insert": [int, str],
}


class Change(NamedTuple):
    what: str
    line: int
    variables: frozenset[str] | None = frozenset()  # None: some that cannot be named


class Touch(NamedTuple):
    """An assignment inside an imported package, or a call to it that is made for its effect."""

    package: str
    line: int
    is_call: bool


def statements(body: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """All statements at any depth, without the cost of visiting expressions."""
    for node in body:
        yield node
        yield from statements(blocks(node))


def blocks(node: ast.AST) -> Iterator[ast.AST]:
    for name in ("body", "handlers", "cases", "orelse", "finalbody"):
        yield from getattr(node, name, ())


def run_at_once(node: ast.AST) -> Iterator[ast.AST]:
    """What a statement evaluates itself: not its nested statements, nor a lambda's body."""
    yield node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, (ast.stmt, ast.excepthandler, ast.Lambda)):
            yield from run_at_once(child)


def is_main_guard(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) in (
        "__name__ == '__main__'",
        "'__main__' == __name__",
    )


def is_for_type_checkers(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test).split(".")[-1] == "TYPE_CHECKING"


def _is_stored(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), (ast.Store, ast.Del))


def _names(keys: Iterable[ast.expr | None]) -> frozenset[str] | None:
    values = [key.value if isinstance(key, ast.Constant) else None for key in keys]
    names = [value for value in values if isinstance(value, str)]
    return frozenset(names) if len(names) == len(values) else None


def _updated_names(call: ast.Call) -> frozenset[str] | None:
    keys: list[ast.expr | None] = [ast.Constant(keyword.arg) for keyword in call.keywords]
    for arg in call.args:
        keys += arg.keys if isinstance(arg, ast.Dict) else [None]
    return _names(keys)


class Scope:
    """One file's names for things, as its imports define them."""

    def __init__(self, tree: ast.Module) -> None:
        self._meanings: dict[str, str] = {}
        for node in statements(tree.body):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    name = alias.name if alias.asname else package_of(alias.name)
                    self._meanings[alias.asname or name] = name
            elif isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    self._meanings[alias.asname or alias.name] = f"{node.module}.{alias.name}"
            elif isinstance(node, ast.Assign) and self.name_of(node.value) in _WATCHED:
                for target in node.targets:
                    if isinstance(target, ast.Name):
                        self._meanings[target.id] = self.name_of(node.value)

    def name_of(self, node: ast.AST) -> str:
        """`os.environ` however it was imported; empty for what is not a name."""
        if isinstance(node, ast.Name):
            return self._meanings.get(node.id, node.id)
        if isinstance(node, ast.Attribute):
            name = f"{self.name_of(node.value)}.{node.attr}"
            return _ALIASES.get(name, name)
        return ""

    def callees(self, nodes: Iterable[ast.AST]) -> Iterator[str]:
        """The last part of the name of each function that is called."""
        for node in nodes:
            called = [node.func] if isinstance(node, ast.Call) else []
            for function in called + getattr(node, "decorator_list", []):
                yield self.name_of(function).rpartition(".")[2]

    def changes(self, nodes: Iterable[ast.AST]) -> Iterator[Change]:
        for node in nodes:
            found = self._call(node) if isinstance(node, ast.Call) else self._assignment(node)
            if found:
                what, variables = found
                line = getattr(node, "lineno", 0)
                yield Change(what, line, variables if what == ENVIRON else frozenset())

    def setting(self, node: ast.AST) -> Setting | None:
        """The statement, if all that it does is to put a literal in os.environ or sys.path."""
        if isinstance(node, ast.Assign) and isinstance(target := node.targets[-1], ast.Subscript):
            if len(node.targets) > 1:
                return None
            name, args = f"{self.name_of(target.value)}.set", [target.slice, node.value]
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            name, args = self.name_of(node.value.func), node.value.args
        else:
            return None
        values: list[Any] = [arg.value if isinstance(arg, ast.Constant) else None for arg in args]
        if _LITERAL_SETTERS.get(name) != list(map(type, values)):
            return None
        return Setting(name.rpartition(".")[2], values[0], values[-1])

    def touches(self, nodes: Iterable[ast.AST]) -> Iterator[Touch]:
        for node in nodes:
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
                is_call = self.name_of(node.value.func) not in ("setattr", "delattr")
                subjects = [node.value.func] if is_call else node.value.args[:1]
            elif isinstance(node, (ast.Attribute, ast.Subscript)) and _is_stored(node):
                is_call, subjects = False, [node]
            else:
                continue
            for subject in subjects:
                while isinstance(subject, (ast.Attribute, ast.Subscript, ast.Call)):
                    subject = subject.func if isinstance(subject, ast.Call) else subject.value
                if isinstance(subject, ast.Name) and subject.id in self._meanings:
                    yield Touch(package_of(self._meanings[subject.id]), node.lineno, is_call)

    def _assignment(self, node: ast.AST) -> tuple[str, frozenset[str] | None] | None:
        stored = _is_stored(node)
        if stored and isinstance(node, ast.Subscript):
            what, variables = self.name_of(node.value), _names([node.slice])
        elif stored and isinstance(node, ast.Attribute):
            what, variables = self.name_of(node), None
        elif isinstance(node, ast.AugAssign):
            what, variables = self.name_of(node.target), None
        else:
            return None
        return (what, variables) if what in _WATCHED else None

    def _call(self, call: ast.Call) -> tuple[str, frozenset[str] | None] | None:
        owner, _, function = self.name_of(call.func).rpartition(".")
        first = _names(call.args[:1]) if call.args else None
        if function in VARIABLE_SETTERS:
            return ENVIRON, None
        if function in _FUNCTIONS:
            return _FUNCTIONS[function], first
        if owner in _WATCHED and function in _MUTATORS:
            if function == "update":
                return owner, _updated_names(call)
            return owner, first if function in _KEYED else None
        return None
