"""Watches a rank that stands by, and pauses it before it does what must not happen early.

Libraries may do as they like while they are imported. What the user's own code does, by itself or
through a library, is judged here: a change to the world makes it pause, and a file that it looks
at is remembered, so that a later change to that file can be noticed.

The hook runs this file without importing it, and it imports nothing that a user's file could be
meant to hide.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import FrameType
    from typing import Any

# launch may learn these only at the release. lib/plan/late_variables.hpp has the same list.
LATE = {"MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_ERROR_FILE"}

# Python's audit events, by what the code is about to do.
EVENTS = {
    "changes a file": "os.mkdir os.remove os.rename os.rmdir os.link os.symlink os.truncate "
    "os.chmod os.chown os.utime sqlite3.connect fcntl.flock fcntl.lockf os.lockf",
    "lists a folder": "os.listdir os.scandir",
    "uses the network": "socket.bind socket.connect socket.sendto socket.sendmsg",
    "starts a process": "subprocess.Popen os.system os.exec os.fork os.forkpty os.posix_spawn",
    "sends a signal": "os.kill os.killpg",
    "reads its input": "builtins.input builtins.breakpoint",
}
DEEDS = {event: deed for deed, events in EVENTS.items() for event in events.split()}

# Functions whose work raises no such event, by their module and name.
FUNCTIONS = {
    ("threading", "start"): "starts a thread",
    ("torch.serialization", "save"): "changes a file",
    ("torch.cuda", "_lazy_init"): "uses a GPU",
    ("torch.xpu", "_lazy_init"): "uses a GPU",
}
# Those of os.path and pathlib that look at a file. Each has the path as its first argument.
LOOKS = {"exists", "lexists", "isfile", "isdir", "getmtime", "getsize", "stat", "is_file", "is_dir"}
LOOKS |= {"realpath", "resolve", "readlink", "islink", "is_symlink"}
PATH_MODULES = ("genericpath", "posixpath", "pathlib")

_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_NOT_OWN = ("<", os.path.dirname(os.__file__) + os.sep, os.path.dirname(__file__) + os.sep)


def is_installed(file: str) -> bool:
    return "/site-packages/" in file or "/dist-packages/" in file


def is_own(file: str) -> bool:
    return not file.startswith(_NOT_OWN) and not is_installed(file)


def is_standard(file: str) -> bool:
    """Other than the import system."""
    return not is_own(file) and not is_installed(file) and "importlib" not in file


def state_of(path: str) -> object:
    try:
        info = os.stat(path)
    except (OSError, ValueError):
        return None
    # A folder changes with every file in it, and a device is not read for its content.
    is_file = info.st_mode & 0o170000 == 0o100000
    content = (info.st_ino, info.st_size, info.st_mtime_ns) if is_file else info.st_mode
    return content, os.path.realpath(path)  # a link named `latest` may lead elsewhere


class Guard:
    # How the names of the modules begin whose functions `on_call` must hear of.
    MODULES = (*(module for module, _ in FUNCTIONS), *PATH_MODULES)

    def __init__(self, pause: "Callable[[str], None]", volatile: "set[str]") -> None:
        """`pause` gets the place and the deed. `volatile` are files that are known to change."""
        self.files: dict[str, object] = {}
        self.sources: list[str] = []  # those of the files that are the user's code
        self._pause = pause
        self._volatile = volatile
        self._thread = __import__("_thread").get_ident
        self._main_thread = self._thread()
        self._main = vars(sys.modules["__main__"])
        self._plain_environ: Any = type(os.environ)
        self._on = True
        self._watch_variables()
        sys.addaudithook(self._on_event)

    def switch_off(self) -> None:
        self._on = False
        os.environ.__class__ = os.environb.__class__ = self._plain_environ

    def changed_file(self) -> "str | None":
        return next((path for path, state in self.files.items() if state_of(path) != state), None)

    def note_source(self, file: str) -> None:
        path = os.path.abspath(file)
        if path not in self.files:
            self.files[path] = state_of(path)
            self.sources.append(path)

    def on_call(self, frame: "FrameType") -> None:
        module, name = frame.f_globals["__name__"], frame.f_code.co_name
        if deed := FUNCTIONS.get((module, name)):
            self._judge(deed, frame, always=name == "_lazy_init")
        elif name in LOOKS and module.startswith(PATH_MODULES):
            self._note_file(frame.f_locals.get(frame.f_code.co_varnames[0]), frame)

    def _on_event(self, event: str, args: "tuple[Any, ...]") -> None:
        if not self._on:
            return
        if event in DEEDS:
            if event != "os.mkdir" or not os.path.isdir(args[0]):
                self._judge(DEEDS[event], sys._getframe())
        elif event == "open":
            if not args[2] & _WRITES:
                self._note_file(args[0], sys._getframe())
            elif not isinstance(args[0], int) and args[0] != os.devnull:
                self._judge("changes a file", sys._getframe())
        elif event == "exec" and is_own(file := getattr(args[0], "co_filename", "<")):
            self.note_source(file)
        elif event == "compile" and isinstance(args[1], str) and is_own(args[1]):
            self.note_source(args[1])  # it may have a syntax error, and never run
        elif event == "sys.settrace":
            self._judge("is traced", sys._getframe(), always=True)

    def _own_frame(self, frame: "FrameType | None") -> "FrameType | None":
        """The user's frame on whose behalf `frame` runs; none inside a library's import."""
        while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
            if frame.f_globals is self._main or is_own(frame.f_code.co_filename):
                return frame
            frame = frame.f_back
        return None

    def _judge(self, deed: str, frame: "FrameType", always: bool = False) -> None:
        if not self._on or self._thread() != self._main_thread:
            return
        own = self._own_frame(frame)
        if own:
            self._pause(f"{os.path.basename(own.f_code.co_filename)}:{own.f_lineno} {deed}")
        elif always:
            self._pause(f"an import {deed}")

    def _note_file(self, path: "Any", frame: "FrameType") -> None:
        if not isinstance(path, (str, bytes, os.PathLike)) or not self._own_frame(frame):
            return
        path = os.path.abspath(os.fsdecode(path))
        if path in self._volatile:
            self._judge(f"looks at {os.path.basename(path)}, which changes", frame)
        elif not path.startswith(("/proc/", "/sys/")):
            self.files.setdefault(path, state_of(path))

    def _watch_variables(self) -> None:
        guard = self
        plain = self._plain_environ  # not `super()`, since a pause gives os.environ its class back
        listed: dict[int, object] = {}  # held, so that each id stays its own

        class Watched(plain):  # type: ignore[misc, valid-type]
            def __getitem__(self, key: "Any") -> "Any":
                name = os.fsdecode(key) if isinstance(key, bytes) else key
                if name in LATE and id(key) not in listed:
                    guard._judge(f"reads {name}", sys._getframe(), always=True)
                return plain.__getitem__(self, key)

            # Libraries go through all variables for their own. A user's copy tends to last.
            def __iter__(self) -> "Iterator[Any]":
                caller: Any = sys._getframe(1)
                while caller.f_back and is_standard(caller.f_code.co_filename):
                    caller = caller.f_back
                if guard._own_frame(caller) == caller:
                    guard._judge("copies os.environ", caller)
                for key in plain.__iter__(self):
                    if os.fsdecode(key) in LATE:
                        listed[id(key)] = key
                    yield key

        os.environ.__class__ = os.environb.__class__ = Watched
