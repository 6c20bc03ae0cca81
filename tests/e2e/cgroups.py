"""Real cgroups, of either version."""

import contextlib
import os
import uuid
from pathlib import Path

from harness import require, wait_until


@contextlib.contextmanager
def cgroup(controller, settings=None, parent=None):
    """A new cgroup, by default below ours. Of `settings`, it takes those that its version has."""
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    v1 = [path for _, controllers, path in lines if controller in controllers.split(",")]
    # In v2 a cgroup with processes, such as ours, cannot hand a controller down.
    parent = parent or Path(f"/sys/fs/cgroup/{controller}{v1[0]}" if v1 else "/sys/fs/cgroup")
    require(os.access(parent, os.W_OK), "needs to make a cgroup")
    group = parent / f"launch-test-{uuid.uuid4().hex}"
    group.mkdir()
    try:
        known = [name for name in settings or {} if (group / name).exists()]
        require(known or not settings, f"needs the {controller} controller")
        for name in known:
            (group / name).write_text(str(settings[name]))
        yield group
    finally:
        wait_until(lambda: not (group / "cgroup.procs").read_text(), "the cgroup to empty")
        group.rmdir()


def memory_cgroup(limit):
    v1 = {"memory.limit_in_bytes": limit, "memory.swappiness": 0}
    return cgroup("memory", {**v1, "memory.max": limit, "memory.swap.max": 0})


def entering(group):
    return ["sh", "-c", f'echo $$ >{group}/cgroup.procs && exec "$@"', "sh"]
