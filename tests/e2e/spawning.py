"""What the tests of ranklaunch share: each runs a parent script, as a user would."""

import sys
import textwrap

from harness import LAUNCH, ROOT, wait_until

SOURCE = ROOT / "lib" / "python"
ENV = {"PYTHONPATH": SOURCE, "LAUNCH_BINARY": LAUNCH}
HEADER = """
import json, multiprocessing, os, signal, sys, time
import ranklaunch

def until(path):
    while not os.path.exists(path):
        time.sleep(0.01)

def idle(i):
    print("up", flush=True)
    time.sleep(999)
"""


def write(launch, top, main, name="parent.py"):
    guarded = textwrap.indent(textwrap.dedent(main), "    ")
    source = f"{HEADER}{textwrap.dedent(top)}\nif __name__ == '__main__':\n{guarded}"
    return launch.write(source, name)


def start(launch, top, main, env=None, prefix=(), **options):
    script = write(launch, top, main)
    env = {**ENV, **(env or {})}
    return launch.start_command(*prefix, sys.executable, script, env=env, **options)


def run(launch, top, main, status=0, **options):
    job = start(launch, top, main, **options).wait(status)
    wait_until(lambda: not launch.survivors())  # multiprocessing's tracker ends after the parent
    return job
