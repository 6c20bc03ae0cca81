"""Starts a rig, runs a command or a shell on its first host, and stops the rig again.

    cd tests && sudo python3 -m rigs hosts|etcd|slurm [COMMAND...]

There `on node1 COMMAND` runs a command on another host, and $ETCD lists etcd's endpoints.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from rigs.etcd import Etcd
from rigs.hosts import Hosts, obstacle
from rigs.slurm import Slurm


def main(kind, *command):
    if reason := obstacle():
        sys.exit(reason)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rig-")))
        hosts = stack.enter_context(Hosts(folder, 2 if kind == "slurm" else 3))
        env = {**os.environ, "PATH": f"{folder}:{os.environ['PATH']}"}
        if kind == "etcd":
            env["ETCD"] = stack.enter_context(Etcd(folder, hosts.switch)).endpoints
        elif kind == "slurm":
            env.update(stack.enter_context(Slurm(folder, hosts)).env)
        cases = "".join(
            f'{host.name}) shift; exec {" ".join(host.enter)} "$@";; '
            for host in [*hosts, hosts.switch]
        )
        (folder / "on").write_text(
            f'#!/bin/sh\ncase $1 in {cases}esac\necho "no host $1"; exit 2\n'
        )
        (folder / "on").chmod(0o755)
        return subprocess.call([*hosts[0].enter, *(command or ["bash"])], env=env)


if len(sys.argv) < 2 or sys.argv[1] not in ("hosts", "etcd", "slurm"):
    sys.exit(__doc__)
sys.exit(main(*sys.argv[1:]))
