"""Whose a --keep-dir is, and when it is written."""

import json
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest
import ranklaunch
from harness import ROOT, wait_until
from keeping import (
    COUNTER,
    WITH_RANKLAUNCH,
    hold_at,
    restored,
    run_until,
    start,
    starts,
    train,
)
from machines import with_mounts


def test_another_program_is_refused_and_changed_arguments_are_named(launch):
    train(launch, 2, words=["--lr", 1])
    other = launch.write("print('ran')", "other.py")
    job = launch.run("--keep-dir", "kept", other, status=125)
    assert job.out == "" and "belongs to the run job, and this is other" in job.err
    wrapped = ["--no-python", "env", "A=1", sys.executable, "job.py", 2, "--lr", 2]
    job = launch.run("--keep-dir", "kept", *wrapped, env=WITH_RANKLAUNCH)
    assert job.out == "from 2\n" and re.search("--lr 1 is now .*--lr 2", job.err)
    assert f"last job ran {launch.folder}/job.py" in job.err
    assert launch.run("--keep-dir", "kept", "--name", "job", other).out == "ran\n"


@pytest.mark.parametrize("name", ["kept-sharded", "kept-replicated"])
def test_a_folder_of_release_0_2_is_adopted(launch, name):
    shutil.copytree(ROOT / "tests/released/0.2.0" / name, launch.folder / "kept")
    state = {"rank": int(name == "kept-sharded")}
    assert ranklaunch.read_kept(launch.folder / "kept", 1) == (7, state)
    assert train(launch, 8, "-n", 2).out == "from 7\n" * 2
    assert "belongs to the run job" in train(launch, 14, "--name", "other", status=125).err


def test_a_second_job_is_refused_while_the_first_runs(launch):
    hold_at(launch, 2)
    first = start(launch, "--keep-dir", "kept").wait_for("kept 2.")
    second = start(launch, "--keep-dir", "kept").wait(125)
    assert "is in use by another job" in second.err and not starts(second)
    first.signal(signal.SIGTERM)
    assert restored(run_until(launch, 2, ranks=1)) == 2
    first.wait(143)


def test_a_job_on_another_machine_is_refused_and_after_its_kill_waited_for(launch):
    """A pid namespace hides the first job's processes, as another machine would."""
    elsewhere = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    hold_at(launch, 1)
    first = start(launch, "--keep-dir", "kept", prefix=[*with_mounts(":"), *elsewhere])
    wait_until(lambda: list(launch.folder.glob("kept/step-1_*/rank-0.state")))
    assert "is in use by another job" in start(launch, "--keep-dir", "kept").wait(125).err
    first.signal(signal.SIGKILL).wait()
    job = run_until(launch, 1, ranks=1, env={"LAUNCH_KEEP_TIMEOUT": 5})
    assert restored(job) == 1 and "waiting to see whether that job still runs" in job.err
    assert "does not answer" not in job.err


def test_two_roles_cannot_share_a_folder(launch):
    role = {"command": [str(launch.write(COUNTER))], "keep-dir": "kept"}
    roles = {"roles": {"one": role, "two": role}}
    hold_at(launch, 1)
    job = launch.run(
        "--config", launch.write(json.dumps(roles), "job.json"), env=WITH_RANKLAUNCH, status=125
    )
    assert "is in use by another job" in job.err


def test_the_first_step_is_saved_at_once_and_the_last_when_the_stop_arrives(launch):
    source = """
        import os, signal, time, ranklaunch
        signal.signal(signal.SIGTERM, lambda *_: None)
        ranklaunch.keep(1, None)
        while not os.path.exists("go"):
            time.sleep(0.01)
        ranklaunch.keep(2, None)
        print("kept")
        while not os.path.exists("done"):
            time.sleep(0.01)
    """
    job = start(launch, "-n", 2, "--keep-dir", "kept", "--shutdown-timeout", "1h", source=source)
    wait_until(lambda: len(list(launch.folder.glob("kept/step-1_*/rank-?.state"))) == 2)
    launch.write("", "go")
    job.wait_for("kept", 2).signal(signal.SIGTERM)
    wait_until(lambda: len(list(launch.folder.glob("kept/step-2_*/rank-?.state"))) == 2)
    launch.write("", "done")
    job.wait(143)


def test_a_disk_with_room_for_two_saves_and_a_half_goes_on_saving(launch):
    small = with_mounts("mkdir kept; mount -t tmpfs -o size=2600k none kept")
    hold_at(launch, 0)
    options = ["--keep-dir", "kept", "--keep-every", 0]
    job = start(launch, *options, env={"SIZE": 1_000_000}, prefix=small).wait_for(" has ")
    kept = Path(f"/proc/{job.pid}/root{launch.folder}/kept")
    for step in range(1, 7):
        hold_at(launch, step)
        wait_until(lambda: list(kept.glob(f"step-{step}_*/rank-0.state")))  # noqa: B023
    launch.write("", "done")
    assert "No space" not in job.wait(0).err
