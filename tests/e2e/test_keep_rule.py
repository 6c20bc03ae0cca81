"""A run that has kept a step gets its newest whole one or an error, and never starts over."""

import json
import os
import re
import shutil
import signal
import sys
from pathlib import Path

import disks
import pytest
import ranklaunch
from harness import LAUNCH, ROOT, wait_until
from keeping import (
    COUNTER,
    WITH_RANKLAUNCH,
    hold_at,
    restored,
    run_until,
    saved_steps,
    start,
    starts,
)
from machines import with_mounts

disk = disks.disk  # a fixture

IMPATIENT = {"LAUNCH_KEEP_TIMEOUT": 0.5}

# Keeps each step up to its first argument, and ends.
TO_STEP = """
    import sys, ranklaunch
    done, _ = ranklaunch.restore() or (0, None)
    print("from", done)
    for step in range(done + 1, int(sys.argv[1]) + 1):
        ranklaunch.keep(step, sys.argv)
"""


def train(launch, step, *args, words=(), status=0, **options):
    args = ["--keep-dir", "kept", *args]
    return start(launch, *args, source=TO_STEP, words=[step, *words], **options).wait(status)


def save_of(launch, step):
    [path] = (launch.folder / "kept").glob(f"step-{step}_*")
    return path


def refused(launch, *args, ranks=2):
    """A job whose ranks are refused their state, and which spends no restart on that."""
    options = ["-n", ranks, "--keep-dir", "kept", "--max-restarts", 3, "--report", "r.json", *args]
    job = start(launch, *options, env=IMPATIENT).wait(1)
    report = json.loads((launch.folder / "r.json").read_text())
    assert "ranklaunch.StateUnavailable" in report["root_cause"]["message"]
    assert report["restarts"] == 0 and not starts(job) and "--keep-from none" in job.err
    return job


def test_no_attempt_starts_over_for_want_of_one_file(launch):
    run_until(launch, 1)
    (save_of(launch, 1) / "rank-1.state").unlink()
    assert "the state of rank 1 is missing" in refused(launch).err
    with pytest.raises(ranklaunch.StateUnavailable, match="not whole"):
        ranklaunch.read_kept(launch.folder / "kept")


def test_a_save_that_lacks_a_file_is_passed_over_with_a_line(launch):
    run_until(launch, 2)
    run_until(launch, 4)
    (save_of(launch, 4) / "rank-1.state").unlink()
    with pytest.warns(UserWarning, match="step 4 lacks a file"):
        assert ranklaunch.read_kept(launch.folder / "kept")[0] == 2
    assert "step 4 was set aside: the state of rank 1 is missing" in run_until(launch, 2).err


def test_failures_that_pass_do_not_take_a_run_back_to_its_start(launch):
    train(launch, 500)
    source = """
        import os, ranklaunch
        print("from", ranklaunch.restore()[0])
        assert os.environ["TORCHELASTIC_RESTART_COUNT"] == "3", "the data is not mounted yet"
    """
    job = start(launch, "--keep-dir", "kept", "--max-restarts", 3, source=source).wait(0)
    assert job.out == "from 500\n" * 4


def test_a_folder_whose_saves_are_elsewhere_still_tells_of_them(launch):
    run_until(launch, 1)
    shutil.rmtree(save_of(launch, 1))
    assert "though the run had kept step 1" in refused(launch).err
    with pytest.raises(ranklaunch.StateUnavailable, match="step 1 is not whole"):
        ranklaunch.read_kept(launch.folder / "kept")


def test_a_world_of_another_size_is_refused_even_if_an_older_save_fits(launch):
    train(launch, 2, "-n", 3)
    catching = """
        import ranklaunch
        try:
            ranklaunch.restore()
        except ranklaunch.StateUnavailable:
            ranklaunch.keep(4, "from the script's own checkpoint")
    """
    start(launch, "-n", 2, "--keep-dir", "kept", source=catching).wait(0)
    said = "step 4 was kept by 2 ranks, and this world has 3; run on 2 ranks, go back with "
    assert said + "--keep-from 2" in refused(launch, ranks=3).err
    assert train(launch, 4, "-n", 2).out == "from 4\n" * 2


def test_a_replicated_state_fits_a_world_of_any_size(launch):
    run_until(launch, 5, words=["replicated"])
    assert len(list(save_of(launch, 5).iterdir())) == 1
    assert restored(run_until(launch, 5, ranks=3, words=["replicated"])) == 5


def lead_nowhere(path):
    path.rename(path.parent / "away")
    path.symlink_to("nowhere")


def write_format_2(path):
    shutil.copy(path, path.parent / "away")
    path.write_bytes(b"LAUNCHKS\2" + path.read_bytes()[9:])


@pytest.mark.parametrize(
    ("name", "spoil", "said"),
    [
        (".", lead_nowhere, "cannot be listed"),
        ("rank-1.state", lead_nowhere, "cannot be read"),
        ("rank-1.state", write_format_2, "is in format 2"),
    ],
)
def test_a_save_that_is_out_of_reach_is_not_absent(launch, name, spoil, said):
    run_until(launch, 2)
    run_until(launch, 4)
    path = save_of(launch, 4) / name
    spoil(path)
    assert f"{path} {said}" in refused(launch).err
    with pytest.raises(ranklaunch.StateUnavailable):
        ranklaunch.read_kept(launch.folder / "kept")
    job = start(launch, "-n", 2, "--keep-dir", "kept").wait_for("(LAUNCH_KEEP_TIMEOUT)")
    (path.parent / "mended").symlink_to("away")
    (path.parent / "mended").replace(path)
    assert restored(job.wait_for(" has ", 2)) == 4
    job.signal(signal.SIGTERM).wait(143)


def test_a_restart_whose_state_is_in_memory_does_not_wait_for_a_stalled_disk(launch, disk):
    source = """
        import os, signal, time, ranklaunch
        done, _ = ranklaunch.restore() or (0, None)
        print(f"has {done}, pid {os.getpid()}.")
        for step in range(done + 1, 11 - int(os.environ["RANK"])) if not done else []:
            ranklaunch.keep(step, None)
        print("kept all")
        signal.pause()
    """
    options = ["-n", 2, "--keep-dir", disk.path, "--max-restarts", 1]
    job = start(launch, *options, source=source, env={"LAUNCH_KEEP_TIMEOUT": "1h"})
    job.wait_for("kept all", 2)
    disk.stall()
    os.kill(int(job.out.split("pid ")[1].split(".")[0]), signal.SIGKILL)
    job.wait_for("has 9,", 2)
    disk.resume()
    job.signal(signal.SIGTERM).wait(143)


# --keep-from


def test_keep_from_applies_once_and_what_it_leaves_is_never_pruned(launch):
    for step in 3, 6:
        train(launch, step)
    before = set((launch.folder / "kept").glob("step-*"))
    before -= {path for path in before if path.name.startswith("step-1_")}
    line = ["--keep-dir", "kept", "--keep-from", 3, "--keep-every", 0, "--max-restarts", 1]
    source = TO_STEP.replace("int(sys.argv[1])", 'int(open("until").read())')

    hold_at(launch, 4)
    job = start(launch, *line, "--report", "r.json", source=source).wait(0)
    assert job.out == "from 3\n" and job.err.count("step 6 was set aside by --keep-from 3") == 2
    assert (
        "step 6"
        in json.loads((launch.folder / "r.json").read_text())["attempts"][0]["set_aside"][0]
    )
    assert ranklaunch.read_kept(launch.folder / "kept")[0] == 4

    for done, until in (4, 20), (20, 30), (30, 40):
        hold_at(launch, until)
        job = start(launch, *line, source=source).wait(0)
        assert job.out == f"from {done}\n" and "--keep-from 3 applies once" in job.err
    assert all(path.exists() for path in before) and 4 not in saved_steps(launch.folder / "kept")
    assert train(launch, 6, "--keep-from", 6).out == "from 6\n"


def test_keep_from_none_starts_afresh_once_also_across_a_restart(launch):
    run_until(launch, 8)
    hold_at(launch, 3)
    options = ["-n", 2, "--keep-dir", "kept", "--keep-from", "none", "--max-restarts", 1]
    job = start(launch, *options).wait_for("kept 3.", 2)
    os.kill(starts(job)[0][2], signal.SIGKILL)
    job.wait_for(" has ", 4).signal(signal.SIGTERM).wait(143)
    assert [step for _, step, _ in starts(job)] == [0, 0, 3, 3]
    assert restored(run_until(launch, 3, "--keep-from", "none")) == 3
    assert restored(run_until(launch, 3)) == 3 and save_of(launch, 8).exists()
    assert restored(run_until(launch, 1, "--keep-from", "none")) == 0


def test_the_way_out_works_if_keep_from_none_is_spent(launch):
    train(launch, 3, "-n", 2, "--keep-from", "none")
    assert "or remove kept/run.json" in train(launch, 3, "--keep-from", "none", status=1).err
    (launch.folder / "kept/run.json").unlink()
    assert train(launch, 3, "--keep-from", "none").out == "from 0\n"


def test_under_spawn_the_line_is_the_parents(launch):
    script = launch.write("""
        import os, ranklaunch
        def train(index):
            print("from", ranklaunch.restore())
            ranklaunch.keep(1, None)
        if __name__ == "__main__":
            logs = [open("log") for _ in range(3) if os.path.exists("log")]
            ranklaunch.spawn(train, keep_dir="kept", keep_from="none")
    """)
    env = {**WITH_RANKLAUNCH, "LAUNCH_BINARY": LAUNCH}

    def run(*words):
        return launch.start_command(sys.executable, script, *words, env=env).wait(0)

    run("--lr", "$1")
    launch.write("", "log")
    assert run("--lr", "$1").out == "from (1, None)\n"
    job = run("--lr", 2)
    assert job.out == "from None\n" and "so --keep-from applies again" in job.err


def test_a_fresh_start_holds_though_nothing_was_kept_after_it(launch):
    train(launch, 5)
    train(launch, 0, "--keep-from", "none")
    assert ranklaunch.read_kept(launch.folder / "kept") is None
    assert train(launch, 0).out == "from 0\n"


def test_keep_from_a_step_that_was_never_saved_starts_nothing(launch):
    train(launch, 1)
    job = train(launch, 9, "--keep-from", 7, status=125)
    assert job.out == "" and "--keep-from 7: kept has saves of step 1" in job.err


# Whose the folder is.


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


# Saves.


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


# What is refused, and what counts.


FSDP = """
    import torch, torch.distributed as dist, ranklaunch
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    dist.init_process_group("gloo")
    model = fully_shard(torch.nn.Linear(4, 4), mesh=init_device_mesh("cpu", (2,)))
    ranklaunch.keep(1, model.state_dict(), replicated=True)
"""
PLAIN_SHARDS = """
    import os, signal, numpy, ranklaunch
    ranklaunch.keep(1, numpy.full((4, 4), float(os.environ["RANK"])), replicated=True)
    signal.pause()
"""


@pytest.mark.parametrize(
    ("source", "said"),
    [(FSDP, "this state has shards"), (PLAIN_SHARDS, "the weights of ranks 0 and 1 differ")],
    ids=["DTensor", "plain"],
)
def test_shards_are_refused_under_replicated(launch, source, said):
    assert said in start(launch, "-n", 2, "--keep-dir", "kept", source=source).wait(1).err
    assert not saved_steps(launch.folder / "kept")


def test_statistics_may_differ_under_replicated(launch):
    source = """
        import os, numpy, ranklaunch
        state = {"weights": numpy.eye(4), "mean": numpy.full(4, float(os.environ["RANK"]))}
        ranklaunch.keep(1, state, replicated=True)
    """
    start(launch, "-n", 2, "--keep-dir", "kept", source=source).wait(0)
    assert saved_steps(launch.folder / "kept") == [1]


def test_ranks_that_keep_different_steps_get_an_error(launch):
    source = """
        import os, signal, ranklaunch
        for step in range(0, 99, 2 + int(os.environ["RANK"])):
            ranklaunch.keep(step, None)
        signal.pause()
    """
    assert (
        "every rank must keep the same steps" in start(launch, "-n", 2, source=source).wait(1).err
    )


def test_a_rank_that_keeps_alone_gets_an_error_in_the_end(launch):
    source = """
        import os, signal, ranklaunch
        for step in range(9) if os.environ["RANK"] == "0" else []:
            ranklaunch.keep(step, None)
        signal.pause()
    """
    job = start(launch, "-n", 2, source=source, env={"LAUNCH_KEEP_TIMEOUT": 0.1}).wait(1)
    assert "no step has been kept by all ranks for 500ms" in job.err


def test_a_slow_rank_gets_a_replicated_state_that_the_first_has_gone_past(launch):
    source = """
        import os, time, ranklaunch
        restarted = os.environ["TORCHELASTIC_RESTART_COUNT"] == "1"
        first = os.environ["RANK"] == "0"
        while restarted and not first and not os.path.exists("far"):
            time.sleep(0.01)
        done, state = ranklaunch.restore() or (0, 0)
        assert done == state
        print("from", done)
        for step in range(done + 1, 31 if restarted else 6):
            ranklaunch.keep(step, step, replicated=True)
        open("far" if restarted else "kept" + os.environ["RANK"], "w")
        while not (os.path.exists("kept0") and os.path.exists("kept1")):
            time.sleep(0.01)
        raise SystemExit(not restarted)
    """
    assert (
        start(launch, "-n", 2, "--max-restarts", 1, source=source).wait(0).out.count("from 5") == 2
    )


@pytest.mark.parametrize("replicated", [False, True])
def test_no_step_counts_once_a_failure_is_known(launch, replicated):
    source = f"""
        import os, signal, sys, time, ranklaunch
        if kept := ranklaunch.restore():
            sys.exit(print("from", kept[0]))
        ranklaunch.keep(1, None, {replicated})
        if os.environ["RANK"] == "0":
            def keep_and_exit(*_):
                sys.exit(ranklaunch.keep(2, None, {replicated}))
            signal.signal(signal.SIGTERM, keep_and_exit)
            open("ready", "w")
            signal.pause()
        ranklaunch.keep(2, None, {replicated})
        while not os.path.exists("ready"):
            time.sleep(0.01)
        sys.exit(1)
    """
    assert start(launch, "-n", 2, "--max-restarts", 1, source=source).wait(0).out == "from 1\n" * 2


def test_a_replicated_step_does_not_count_if_another_rank_found_it_unsound(launch):
    """The backend is a stand-in. tests/gpu has the real one."""
    source = """
        import os, sys, time, ranklaunch
        from ranklaunch import _nccl
        if kept := ranklaunch.restore():
            sys.exit(print("from", kept[0]))
        rank = os.environ["RANK"]
        _nccl.has_given_up = lambda: rank == "1" and step > 1
        for step in 1, 2:
            while (rank, step) == ("1", 2) and not os.path.exists("0"):
                time.sleep(0.01)
            ranklaunch.keep(step, None, replicated=True)
        open(rank, "w")
        while not (os.path.exists("0") and os.path.exists("1")):
            time.sleep(0.01)
        sys.exit(1)
    """
    assert start(launch, "-n", 2, "--max-restarts", 1, source=source).wait(0).out == "from 1\n" * 2


@pytest.mark.parametrize(
    ("args", "status"), [([], 1), (["--env", "TORCH_NCCL_ASYNC_ERROR_HANDLING=3"], 0)]
)
def test_a_torch_that_hides_aborted_collectives_is_refused(launch, args, status):
    """That torch is a stand-in."""
    source = """
        import sys, types, ranklaunch
        class ProcessGroupNCCL:
            def _get_backend(self, device):
                return self
        sys.modules["torch"] = types.SimpleNamespace(device=str, Tensor=None)
        groups = types.SimpleNamespace(_pg_map=[ProcessGroupNCCL()])
        sys.modules["torch.distributed.distributed_c10d"] = groups
        ranklaunch.keep(1, None)
    """
    job = start(launch, *args, source=source).wait(status)
    assert ("before 2.7" in job.err) == bool(status)


def test_a_rank_is_known_by_its_process_and_not_by_its_variable(launch):
    source = """
        import os, ranklaunch
        own = os.environ["RANK"]
        os.environ["RANK"] = "0"
        kept = ranklaunch.restore()
        print(own, kept)
        ranklaunch.keep(1, own)
    """
    start(launch, "-n", 2, "--keep-dir", "kept", source=source).wait(0)
    job = start(launch, "-n", 2, "--keep-dir", "kept", source=source).wait(0)
    assert sorted(job.out.splitlines()) == ["0 (1, '0')", "1 (1, '1')"]


def test_two_processes_of_one_rank_cannot_both_keep(launch):
    source = """
        import os, ranklaunch
        ranklaunch.keep(1, "parent")
        ranklaunch.keep(2, "child") if os.fork() == 0 else os.wait()
    """
    assert "another process of rank 0 keeps its state" in start(launch, source=source).wait(0).err


@pytest.mark.parametrize("beat", ["", "ranklaunch.heartbeat()"], ids=["output", "heartbeats"])
def test_a_kept_step_is_progress(launch, beat):
    source = f"""
        import time, ranklaunch
        print("training"); {beat}
        for step in range(90):
            time.sleep(0.05)
            ranklaunch.keep(step, None, replicated=True)
        print("all kept")
        time.sleep(1000)
    """
    job = start(launch, "-n", 2, "--hang-timeout", 3, source=source).wait(124)
    assert job.out.count("all kept") == 2
