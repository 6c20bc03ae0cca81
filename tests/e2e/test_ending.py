"""Nothing is cut short: survivors and helpers get to finish."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import multinode
import pytest
from ending import NEVER, UPLOAD, killed, touch
from harness import process_state, wait_until

from scripts import rank_script

nodes = multinode.nodes  # fixture

# Rank 0 notices at its next collective, and then needs as long as the test likes.
SURVIVOR = """
import atexit
atexit.register(lambda: print("exit handler ran"))
try:
    dist.barrier()
    print("training")
    if rank == 1:
        wait_for_file("die")
        os.kill(os.getpid(), signal.SIGKILL)
    while True:
        dist.all_reduce(torch.ones(1))
finally:
    dist.destroy_process_group()
    wait_for_file("disk-is-done")
    print("saved")
"""


def test_a_survivor_runs_its_finally_and_exit_handlers(launch):
    job = launch.start("-n", 2, "--linger", NEVER, rank_script(launch, SURVIVOR, gloo=True))
    touch(launch, "die")
    job.wait_for("launch: waiting up to 1h (--linger) for rank 0 to finish\n")
    touch(launch, "disk-is-done")
    assert job.wait(137).out.endswith("saved\nexit handler ran\n")
    assert re.search(r"launch: rank 1 on \S+ was killed by SIGKILL", job.err)


@pytest.mark.parametrize("lost", ["rank", "node", "first node"])
def test_so_does_one_on_another_node(launch, nodes, lost):
    script = rank_script(launch, SURVIVOR, gloo=True)
    jobs = [nodes.static(rank, 2, "--linger", NEVER, program=[script]) for rank in range(2)]
    for job in jobs:
        job.wait_for("training")
    if lost == "rank":
        touch(launch, "die")
    elif lost == "node":
        multinode.kill_node(jobs[1])
    else:
        multinode.kill_node(jobs.pop(0))
    jobs[0].wait_for("(--linger) for rank")
    touch(launch, "disk-is-done")
    if lost == "first node":
        jobs[0].signal(signal.SIGTERM).wait()  # its rank had no collective in which to notice
    else:
        assert jobs[0].wait().out.endswith("saved\nexit handler ran\n")
        jobs[1].wait()


def test_ranks_that_cannot_notice_a_death_are_not_waited_for(launch):
    script = rank_script(launch, "meet()\nsys.exit(3) if rank else forever()")
    job = launch.run("-n", 2, "--linger", NEVER, script, status=3)
    assert "rank 0 stopped by launch" in job.err and "waiting" not in job.err


@pytest.mark.parametrize("sign", ["connection", "traceback"])
def test_a_survivor_without_torch_is_known_by_other_signs(launch, sign):
    script = rank_script(
        launch,
        """
        import atexit, socket
        if rank == 1:
            wait_for_file("ready")
            sys.exit(3)
        atexit.register(lambda: (Path("ready").touch(), wait_for_file("go"), print("saved")))
        if sys.argv[1] == "traceback":
            raise ValueError("its own")
        server = socket.create_server(("127.0.0.1", 0))
        """,
    )
    job = launch.start("-n", 2, "--linger", NEVER, script, sign).wait_for("(--linger) for rank 0")
    touch(launch, "go")
    assert job.wait().out == "saved\n"


def test_the_monitor_interval_is_the_least_wait(launch):
    script = rank_script(launch, "meet()\nsys.exit(3) if rank else forever()")
    launch.run("-n", 2, "--monitor-interval", 1.5, "--report", "r.json", script, status=3)
    ranks = json.loads((launch.folder / "r.json").read_text())["attempts"][0]["ranks"]
    assert ranks[0]["ended_at"] - ranks[1]["ended_at"] >= 1.5


def test_a_hasty_restart_spares_the_save_on_sigterm_and_the_last_upload(launch):
    launch.write(UPLOAD, "upload.sh")
    body = """
    import subprocess
    if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
        signal.signal(signal.SIGTERM, lambda *_: (print("saved"), sys.exit(1)))
        dist.barrier()
        os.kill(os.getpid(), signal.SIGKILL) if rank else forever()
    if rank == 0:
        subprocess.Popen("./upload.sh")
    """
    options = ["--max-restarts", 1, "--survivor-timeout", 0, "--linger", NEVER]
    job = launch.start("-n", 2, *options, rank_script(launch, body, gloo=True))
    job.wait_for("(--linger) for sh upload.sh")
    touch(launch, "go")
    assert job.wait(0).out == "saved\n"
    assert (launch.folder / "uploaded").read_text() == "whole\n"


def test_survivors_may_get_longer_than_helpers(launch):
    script = rank_script(launch, SURVIVOR, gloo=True)
    job = launch.start("-n", 2, "--survivor-timeout", NEVER, "--linger", 0, script)
    touch(launch, "die")
    job.wait_for("launch: waiting up to 1h (--survivor-timeout) for rank 0 to finish\n")
    touch(launch, "disk-is-done")
    assert job.wait(137).out.endswith("saved\nexit handler ran\n")


@pytest.mark.parametrize("detach", ["", "start_new_session=True", "preexec_fn=os.setpgrp"])
@pytest.mark.parametrize("status", [0, 3])
def test_an_upload_may_finish(launch, detach, status):
    launch.write(UPLOAD, "upload.sh")
    body = f"import subprocess\nsubprocess.Popen('./upload.sh', {detach})\nsys.exit({status})"
    job = launch.start("--linger", NEVER, "--report", "r.json", rank_script(launch, body))
    job.wait_for("launch: waiting up to 1h (--linger) for sh upload.sh (pid ")
    touch(launch, "go")
    job.wait(status)
    assert (launch.folder / "uploaded").exists() and not killed(launch)


@pytest.mark.parametrize("detach", ["start_new_session=True", "preexec_fn=os.setpgrp"])
def test_a_stop_spares_a_detached_upload(launch, detach):
    launch.write(UPLOAD, "upload.sh")
    body = f"import subprocess\nsubprocess.Popen('./upload.sh', {detach})\nforever()"
    job = launch.start("--linger", NEVER, rank_script(launch, body))
    wait_until((launch.folder / "begun").exists)
    job.signal(signal.SIGTERM).wait_for("(--linger) for sh upload.sh")
    touch(launch, "go")
    job.wait(143)
    assert (launch.folder / "uploaded").exists()


def test_helpers_that_outlast_linger_get_sigterm_then_sigkill_and_are_named(launch):
    helper = (
        "import signal, sys, time\nsignal.signal(signal.SIGTERM, {})\nprint()\ntime.sleep(1000)"
    )
    launch.write(helper.format("lambda *_: (open('told', 'w'), sys.exit())"), "polite.py")
    launch.write(helper.format("signal.SIG_IGN"), "deaf.py")
    body = """
        import subprocess
        for name in "polite.py", "deaf.py":
            argv = [sys.executable, "-u", name, "--password=secret"]
            subprocess.Popen(argv, stdout=subprocess.PIPE).stdout.readline()
    """
    limits = ["--linger", 0.1, "--shutdown-timeout", 2]
    job = launch.run(*limits, "--report", "r.json", rank_script(launch, body))
    python = Path(sys.executable).name
    assert killed(launch) == {(f"{python} polite.py", 15), (f"{python} deaf.py", 9)}
    assert (launch.folder / "told").exists()
    assert job.err.count("\n") == 1 and "secret" not in job.err
    assert all(word in job.err for word in ["killed", "polite.py", "deaf.py", "--linger"])


def test_the_first_nodes_report_names_what_another_killed(launch, nodes):
    ranks = [
        "sh",
        "-c",
        '[ "$RANK" = 0 ] || { sleep 1000 & until pgrep -P $$$$ sleep; do :; done; }',
    ]
    options = [["--report", "r.json"], []]
    for job in [nodes.static(i, 2, "--linger", 0, *options[i], program=ranks) for i in range(2)]:
        job.wait(0)
    assert killed(launch) == {("sleep", 15)}


def test_a_job_without_helpers_waits_for_nothing(launch):
    assert launch.run("-n", 4, "--linger", NEVER, "true").err == ""


def test_nor_is_there_a_wait_for_the_reader_of_metrics_that_wandb_leaves(launch):
    body = """
        import subprocess, wandb
        wandb.init(mode="offline")
        service = int(subprocess.check_output(f"pgrep -P {os.getpid()} wandb-core".split()))
        freeze = f"pkill -STOP -P {service} -f parent-pid"  # so it would stay for ever
        while subprocess.call(freeze.split()) != 0:
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGKILL)
    """
    env = {"WANDB_ERROR_REPORTING": "false", "HOME": launch.folder}
    job = launch.run("--linger", NEVER, rank_script(launch, body), env=env, status=137)
    assert "launch: killed" not in job.err


def test_a_tee_finishes_however_long_the_reader_pauses(launch):
    writer = """
        import os, select
        count = 0
        while select.select([], [1], [], 0.5)[1]:
            count += os.write(1, b"x" * 99 + b"\\n")
        open("count", "w").write(str(count))
    """
    launch.write(writer)
    wrapper = launch.write('#!/bin/bash\nexec > >(tee own.log)\n"$PYTHON_EXEC" job.py', "run.sh")
    read, write = os.pipe()
    job = launch.start("--linger", NEVER, "--report", "r.json", wrapper, stdout=write)
    os.close(write)
    wait_until((launch.folder / "r.json").exists)
    with open(read, "rb") as console:
        assert len(console.read()) == int((launch.folder / "count").read_text())
    job.wait(0)


@pytest.mark.parametrize("victim", ["keeper", "deputy", "launcher"])
def test_the_calling_shells_helpers_are_no_part_of_the_job(launch, victim):
    # The helper is orphaned only after launch has taken the shell's place.
    helper = "sh -c 'setsid sleep 1000 & echo $! >helper; until [ -s keeper ]; do :; done'"
    shell = ["sh", "-c", f'{helper} >&- 2>&- & echo $! >starter; exec "$@"', "sh"]
    job = launch.start("sh", "-c", "echo $PPID >keeper; echo ready; sleep 1000", prefix=shell)
    job.wait_for("ready")
    wait_until(lambda: process_state(int((launch.folder / "starter").read_text())) is None)
    keeper, helper = (int((launch.folder / name).read_text()) for name in ("keeper", "helper"))
    deputy = int(subprocess.check_output(["ps", "-o", "ppid=", str(keeper)]))
    os.kill({"keeper": keeper, "deputy": deputy, "launcher": job.pid}[victim], signal.SIGKILL)
    job.wait(-9 if victim == "launcher" else 137)
    wait_until(lambda: launch.survivors() == [helper], "the job alone to end")
    os.kill(helper, signal.SIGKILL)
    wait_until(lambda: not launch.survivors())


def test_an_upload_that_the_stop_handler_starts_is_a_helper(launch):
    launch.write(UPLOAD, "upload.sh")
    body = """
        import subprocess
        signal.signal(signal.SIGTERM, lambda *_: (subprocess.Popen("./upload.sh"), sys.exit()))
        print("ready")
        forever()
    """
    job = launch.start("--linger", NEVER, rank_script(launch, body)).wait_for("ready")
    job.signal(signal.SIGTERM).wait_for("(--linger) for sh upload.sh")
    touch(launch, "go")
    job.wait(143)
    assert (launch.folder / "uploaded").exists()


def test_what_a_helper_says_after_its_rank_is_not_the_ranks_cause(launch):
    helper = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)\nopen('final.pt')"
    launch.write(helper, "upload.py")
    body = """
        import subprocess
        subprocess.Popen([sys.executable, "upload.py"])
        raise ValueError("loss is NaN")
    """
    job = launch.start("--linger", NEVER, rank_script(launch, body)).wait_for("(--linger)")
    touch(launch, "go")
    summary = job.wait(1).err.partition("launch: rank 0")[2]
    assert "loss is NaN" in summary and "FileNotFoundError" not in summary


def test_a_job_whose_work_was_done_before_its_time_limit_succeeds(launch):
    launch.run("--timeout", 3, "--linger", 4, "sh", "-c", "sleep 1000 &")
