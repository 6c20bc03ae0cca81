"""What the tests of --preload share."""

import json
import textwrap

# A rank leads its own session, so a module that saw another one was imported by a server.
WITNESS = """
import os as _os
_SESSION = _os.getsid(0)
def preloaded():
    return _SESSION != _os.getsid(0)
"""


def install(launch, name, source=""):
    """Writes a module where launch takes it for an installed one. It has `preloaded()`."""
    launch.env["PYTHONPATH"] = str(launch.folder / "site-packages")
    path = "site-packages/" + (name if name.endswith(".py") else f"{name}.py")
    return launch.write(WITNESS + textwrap.dedent(source), path)


def reporter(launch, *modules):
    """Writes a script that imports `modules`, and prints which of them were preloaded."""
    imports = "".join(f"import {module}\n" for module in modules)
    return launch.write(
        f"{imports}print([m.__name__ for m in [{', '.join(modules)}] if m.preloaded()])"
    )


def notes(job):
    prefix = "launch: --preload: "
    return [line.removeprefix(prefix) for line in job.err.splitlines() if line.startswith(prefix)]


def preview(launch, *args, **options):
    return json.loads(launch.run("--dry-run", "--json", *args, **options).out)["preload"]


def facts(job):
    """The JSON objects that the ranks printed, in the order of their "rank"."""
    found = [json.loads(line) for line in job.out.splitlines() if line.startswith("{")]
    return sorted(found, key=lambda fact: fact["rank"])
