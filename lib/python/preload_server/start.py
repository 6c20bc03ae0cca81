"""Replaces the bootstrap with the ranks' own command, once it is sure to stop at our hook."""

from __future__ import annotations

import os
import re
import socket
import subprocess
from collections.abc import Callable

from .channel import Channel
from .setup import Setup

# Both are also in hook.py, which can import nothing before it has answered.
PROBE = "--launch-preload-probe"
PROBE_STATUS = 73


def wrapper_fault(setup: Setup) -> str | None:
    """A script in the interpreter's place runs once, for the server, and not for each rank."""
    if os.getsid(0) != os.getpid():
        return f"{setup.python} runs Python as a child, which forked ranks would bypass"
    with open(setup.python, "rb") as file:
        text = file.read(1 << 16)
    if text.startswith(b"#!"):
        for name in sorted(setup.varying.intersection(re.findall(r"\w+", os.fsdecode(text)))):
            return f"{setup.python} is a script that uses {name}"
    return None


def start(launcher: socket.socket, archive: int, nameless_file: Callable[[], int]) -> None:
    channel = Channel(launcher)
    setup = Setup.fetch(channel)
    path = filter(None, [f"/proc/self/fd/{archive}", setup.env.get("PYTHONPATH")])
    env = {**setup.env, "PYTHONPATH": os.pathsep.join(path)}

    # Where the hook is ignored, the command would run the script itself.
    fault = wrapper_fault(setup)
    probe = [setup.argv[0], "-c", "", PROBE]
    if fault or PROBE_STATUS != subprocess.call(
        probe, executable=setup.python, env=env, pass_fds=[archive]
    ):
        ignored = f"{setup.python} ignores a sitecustomize on PYTHONPATH"
        channel.send("refused", reason=fault or ignored)
        return

    for stream in (1, 2):
        os.dup2(nameless_file(), stream)  # what start-up prints is kept for the ranks
    os.set_inheritable(archive, True)
    os.execve(setup.python, setup.argv, env)
