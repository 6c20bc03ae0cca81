"""What the tests of kept state and of --standby share."""

import re

from harness import ROOT

WITH_RANKLAUNCH = {"PYTHONPATH": ROOT / "lib" / "python"}
STANDING_BY = "--standby: the next ranks are ready"  # under LAUNCH_DEBUG

# Keeps a state that shows its step, its rank and the attempt that made it, and checks the one that
# it is given. A file named `until` holds it back at a step, and one named `done` ends it.
COUNTER = """
    import os, pathlib, sys, time
    import ranklaunch

    rank, replicated = int(os.environ["RANK"]), "replicated" in sys.argv
    size, until = int(os.environ.get("SIZE", 1000)), pathlib.Path("until")

    def state_at(step):
        return {"rank": 0 if replicated else rank, "filler": bytes([step % 256]) * size}

    step, state = ranklaunch.restore() or (0, None)
    assert state is None or state == state_at(step)
    world = os.environ["WORLD_SIZE"]
    os.write(1, f"rank {rank} of {world} has {step}, pid {os.getpid()}\\n".encode())
    while not os.path.exists("done"):
        if until.exists() and step >= int(until.read_text() or 0):
            time.sleep(0.01)
            continue
        step += 1
        ranklaunch.keep(step, state_at(step), replicated)
        os.write(1, f"rank {rank} kept {step}.\\n".encode())
"""


def starts(*jobs):
    """(rank, step, pid) for each rank that has restored, oldest first."""
    found = re.findall(r"rank (\d+) of \d+ has (\d+), pid (\d+)\n", "".join(j.out for j in jobs))
    return [tuple(map(int, one)) for one in found]


def hold_at(launch, step):
    launch.write(str(step), "until.new").replace(launch.folder / "until")


def saved_steps(folder):
    return sorted(int(path.name.split("_")[0][5:]) for path in folder.glob("step-*"))
