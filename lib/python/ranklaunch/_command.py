"""Finds the launcher, and turns a call's keywords into its command line and environment."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping
from multiprocessing import spawn

from ._errors import LaunchError

_PACKAGE = os.path.dirname(os.path.abspath(__file__))
_SITE_FOLDERS = ("site-packages", "dist-packages")

_RESERVED = {"nproc", "nproc_per_node", "module", "no_python", "run_path", "parent_fd"}
_REPEATED = {"env", "payload", "pass_fd", "config", "sidecar"}
_ABOUT_NODES = ("nnodes", "standalone", "node_rank", "master_", "rdzv_", "config")

# With these in its environment, a script written for torch.multiprocessing forms its own world.
_WORLD_VARIABLES = {
    "MASTER_ADDR",
    "MASTER_PORT",
    "RANK",
    "WORLD_SIZE",
    "TORCHELASTIC_USE_AGENT_STORE",
}

# The parent may catch a failure, so whether to annotate a CI run or answer probes is its affair.
_PARENTS_VARIABLES = ("GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY", "TORCHELASTIC_HEALTH_CHECK_PORT")


def find_binary() -> str:
    chosen = os.environ.get("LAUNCH_BINARY")
    site = os.path.dirname(_PACKAGE)
    # Where pip puts a wheel's scripts, for a prefix and for --target; or a source tree's build.
    own = ["../../../bin"] if site.endswith(_SITE_FOLDERS) else ["bin", "../../build"]
    folders = [os.path.normpath(os.path.join(site, folder)) for folder in own]
    folders += [os.path.dirname(sys.executable), *os.get_exec_path()]
    for path in [chosen] if chosen else [os.path.join(folder, "launch") for folder in folders]:
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    if chosen:
        raise LaunchError(f"LAUNCH_BINARY is {chosen}, which is no program; unset it", 127)
    raise LaunchError("cannot find the launch program; put it on PATH, or set LAUNCH_BINARY", 127)


def installed_imports() -> list[str]:
    """The installed top-level packages that this process has imported."""
    names = []
    for name, module in list(sys.modules.items()):
        if "." in name or name.startswith("_") or name == __package__:
            continue
        # Asking a lazy module for an attribute would load it.
        try:
            origin = object.__getattribute__(module, "__spec__").origin or ""
        except AttributeError:
            continue
        folder, found, _ = origin.rpartition(os.sep + name)
        if found and folder.endswith(_SITE_FOLDERS):
            names.append(name)
    # Every rank that builds an optimizer imports this, though the parent may never.
    return [*names, "torch._dynamo"] if "torch" in names else names


def _text(value: object) -> str:
    return os.fsdecode(value) if isinstance(value, (bytes, os.PathLike)) else str(value)


def _flags(name: str, value: object) -> list[str]:
    flag = "--" + name.replace("_", "-")
    if value is None:
        return []
    if isinstance(value, bool):
        return [flag if value else f"{flag}=false"]
    if isinstance(value, Mapping):
        joint = ":" if name in ("tee", "redirects") else "="
        items = [f"{key}{joint}{_text(item)}" for key, item in value.items()]
    elif isinstance(value, Iterable) and not isinstance(value, (str, bytes)):
        items = [_text(item) for item in value]
    else:
        items = [_text(value)]
    if name in _REPEATED:
        return [f"{flag}={item}" for item in items]
    return [f"{flag}={','.join(items)}"]


def _interpreter_variables() -> dict[str, str]:
    """This interpreter's flags, which multiprocessing hands down too."""
    settings = {
        "PYTHONOPTIMIZE": sys.flags.optimize,
        "PYTHONDONTWRITEBYTECODE": sys.flags.dont_write_bytecode,
        "PYTHONNOUSERSITE": sys.flags.no_user_site,
        "PYTHONDEVMODE": int(sys.flags.dev_mode),
        "PYTHONUTF8": int(sys._xoptions.get("utf8") in (True, "1")),
        "PYTHONFAULTHANDLER": int("faulthandler" in sys._xoptions),
        "PYTHONWARNINGS": ",".join(sys.warnoptions),
    }
    return {name: str(value) for name, value in settings.items() if value}


def _script_name() -> str:
    script = getattr(sys.modules["__main__"], "__file__", None) or "python"
    return os.path.splitext(os.path.basename(script))[0][:50]


class Command:
    """All that is known of a launch before its descriptors are."""

    def __init__(self, nprocs: int | str, options: Mapping[str, object]) -> None:
        for name in _RESERVED.intersection(options):
            raise TypeError(f"ranklaunch sets {name} itself; give the number of ranks as nprocs")
        self.options = {name: value for name, value in options.items() if value is not None}
        if self.options.get("preload") is True:
            self.options["preload"] = ["multiprocessing.spawn", *installed_imports()]
        passed = _flags("pass_fd", self.options.get("pass_fd"))
        self.fds = [int(flag.partition("=")[2]) for flag in passed]
        self.env = {**os.environ, **_interpreter_variables()}
        self.env.pop("TORCHELASTIC_ERROR_FILE", None)  # the parent's own, if it is a rank
        self.parent_variables = {
            name: self.env.pop(name) for name in _PARENTS_VARIABLES if name in self.env
        }
        defaults = {"nproc": nprocs, "python": spawn.get_executable(), "stdin": "none"}
        if "config" not in self.options:
            defaults["name"] = _script_name()  # or every run would be called _rank
        if not any(name.startswith(_ABOUT_NODES) for name in self.options):
            # As with torch.multiprocessing, a scheduler's idea of the job is the script's concern.
            defaults["standalone"] = True
            for name in list(self.env):
                if name in _WORLD_VARIABLES or name.startswith("PET_"):
                    self.parent_variables[name] = self.env.pop(name)
        self._words = [find_binary()]
        for name, value in {**defaults, **self.options}.items():
            self._words += _flags(name, value)

    def argv(self, parcel_fd: int, **plumbing: object) -> list[str]:
        flags = [flag for name, value in plumbing.items() for flag in _flags(name, value)]
        script = os.path.join(_PACKAGE, "_rank.py")
        # Records and --keep-dir know a job by its arguments, so those are the parent's own.
        flags.append(f"--env=LAUNCH_PARCEL_FD={parcel_fd}")
        arguments = [word.replace("$", "$$") for word in sys.argv[1:]]
        return [*self._words, *flags, script, "${local_rank}", *arguments]
