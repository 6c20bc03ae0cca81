"""A job as people write them leaves the same work behind under launch as under torchrun.

Each launcher gets a folder, a network and a /dev/shm of its own. Trainer trains with offline wandb,
from a DataLoader under the file_system strategy, and uploads its checkpoint in the background.
"""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness import LAUNCH, TORCHRUN, require, wait_until

JOB = Path(__file__).with_name("real_job.py")
STEPS = 8

WRAPPERS = {
    "bare": [],
    "subprocess.run": [
        sys.executable,
        "-c",
        "import subprocess, sys; sys.exit(subprocess.run(sys.argv[1:]).returncode)",
    ],
    "timeout": ["timeout", "1h"],
    "shell script": ["bash", str(JOB.with_name("real_job.sh"))],
}

ISOLATE = 'ip link set lo up && mount --bind shm /dev/shm && exec "$@"'
ISOLATED = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-c", ISOLATE, "sh"]


def logged_steps(folder):
    """How many of Trainer's log lines are in the tracker's file."""
    return sum(file.read_bytes().count(b"train/grad_norm") for file in folder.rglob("*.wandb"))


def work_in(folder):
    return {
        "files": {str(p.relative_to(folder)) for p in folder.glob("out/**/*") if p.is_file()},
        "upload": (folder / "uploaded").read_text().split(),
        "tracker": logged_steps(folder),
        "/dev/shm": sorted(os.listdir(folder / "shm")),
    }


def run(launch, name, launcher, front, ending):
    folder = launch.folder / name
    (folder / "shm").mkdir(parents=True)
    require(subprocess.run([*ISOLATED, "true"], cwd=folder).returncode == 0, "needs namespaces")
    env = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": folder}
    # The wrapper stands both before the launcher and before each trainer.
    program = ["--no-python", *front, sys.executable, JOB] if front else [JOB]
    command = [*ISOLATED, *front, *launcher, "--nproc-per-node", 2, *program, STEPS, ending]
    job = launch.start_command(*command, cwd=folder, env={**env, "OMP_NUM_THREADS": 1})
    if ending == "ctrl-c":
        job.wait_for("waiting for Ctrl-C", 2)
        os.killpg(job.pid, signal.SIGINT)  # as a terminal does
    job.wait()
    # torchrun leaves the helpers to finish alone, and so does a front end that has killed launch.
    wait_until(lambda: not launch.survivors(), "the helpers to finish")
    return job, work_in(folder)


@pytest.mark.parametrize("front", WRAPPERS)
@pytest.mark.parametrize("ending", ["success", "kill", "ctrl-c"])
def test_launch_keeps_all_that_torchrun_keeps(launch, front, ending):
    job, ours = run(launch, "ours", [LAUNCH], WRAPPERS[front], ending)
    _, theirs = run(launch, "theirs", TORCHRUN, WRAPPERS[front], ending)
    assert "launch: killed" not in job.err
    assert (ours["upload"], ours["/dev/shm"]) == (["first", "second"], []), job.err
    assert ours["upload"] == theirs["upload"]
    assert "out/last-0" in ours["files"] and ours["tracker"] >= STEPS, job.err
    if ending == "success":
        assert ours == theirs
    else:
        # Whether torchrun's survivor gets to save is a matter of luck.
        assert ours["files"] >= theirs["files"] and ours["tracker"] >= theirs["tracker"]
