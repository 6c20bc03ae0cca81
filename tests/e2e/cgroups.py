"""Real cgroups of version 1, made below our own."""

import contextlib
import os
import uuid
from pathlib import Path

import pytest
from harness import wait_until


class Group:
    def __init__(self, path):
        self.path = path

    def enter(self, pid=0):
        (self.path / "cgroup.procs").write_text(str(pid))

    def set(self, name, value):
        (self.path / name).write_text(str(value))

    def get(self, name):
        return (self.path / name).read_text().strip()


@contextlib.contextmanager
def cgroup(controller, settings=None):
    entries = [line.split(":") for line in Path("/proc/self/cgroup").read_text().splitlines()]
    ours = [path for _, names, path in entries if controller in names.split(",")]
    parent = Path("/sys/fs/cgroup", controller, *(path.lstrip("/") for path in ours))
    if not ours or not os.access(parent, os.W_OK):
        pytest.skip(f"needs a writable v1 {controller} cgroup")
    group = Group(parent / f"launch-test-{uuid.uuid4().hex}")
    group.path.mkdir()
    for name, value in (settings or {}).items():
        group.set(name, value)
    yield group
    wait_until(lambda: not group.get("cgroup.procs"), "the cgroup to empty")
    group.path.rmdir()
