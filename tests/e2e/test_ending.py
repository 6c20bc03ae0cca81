"""Nothing is cut short: survivors, helpers and trainers behind wrappers get to finish."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import multinode
import pytest
from harness import LAUNCH, process_state, wait_until
from terminal import Terminal

from scripts import rank_script

nodes = multinode.nodes  # fixture

# A wait that must not happen is given a limit that no test outlasts.
NEVER = "1h"


def killed(launch):
    attempts = json.loads((launch.folder / "r.json").read_text())["attempts"]
    return {(process["name"], process["signal"]) for one in attempts for process in one["killed"]}


def touch(launch, name):
    (launch.folder / name).touch()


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


UPLOAD = "#!/bin/sh\ntouch begun; until [ -e go ]; do sleep 0.01; done; echo whole >uploaded"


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


def test_a_dead_ranks_idle_data_workers_are_not_waited_for(launch):
    script = rank_script(
        launch,
        """
        from torch.utils.data import DataLoader, _utils
        _utils.worker.ManagerWatchdog.is_alive = lambda _: True  # so they would stay for ever
        batches = iter(DataLoader(range(64), num_workers=2))
        next(batches)
        dist.barrier()
        if attempt == 0 and rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        dist.barrier()  # which fails only once the dead rank's workers have let go of its sockets
        dist.destroy_process_group()
        """,
        gloo=True,
    )
    job = launch.run("-n", 2, "--linger", NEVER, "--max-restarts", 1, script)
    assert "restart 1 of 1" in job.err and "launch: killed" not in job.err


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_nor_are_those_that_it_did_not_fork_itself(launch, method):
    body = """
        if __name__ == "__main__":
            from torch.utils.data import DataLoader
            batches = iter(DataLoader(range(4), num_workers=2, multiprocessing_context=sys.argv[1]))
            next(batches), next(batches)
            os.kill(os.getpid(), signal.SIGKILL)
    """
    job = launch.run("--linger", NEVER, rank_script(launch, body), method, status=137)
    assert "launch: killed" not in job.err


def test_nor_is_the_reader_of_metrics_that_wandb_leaves(launch):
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


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_trainer_that_is_told_to_stop_keeps_its_data_workers(launch, method):
    body = """
        if __name__ == "__main__":
            from torch.utils.data import DataLoader
            loader = DataLoader(range(99), num_workers=2, multiprocessing_context=sys.argv[1])
            batches = iter(loader)
            next(batches), next(batches)
            told = []
            signal.signal(signal.SIGTERM, lambda *_: told.append(True))
            print("ready")
            while not told:
                time.sleep(0.01)
            print("saved after", len(list(batches)), "more")
    """
    limits = ["--linger", NEVER, "--shutdown-timeout", NEVER]
    job = launch.start(*limits, rank_script(launch, body), method).wait_for("ready")
    assert job.signal(signal.SIGTERM).wait().out == "ready\nsaved after 97 more\n", job.err


def test_a_stop_spares_the_programs_that_data_workers_run(launch):
    body = """
        import subprocess
        from torch.utils.data import DataLoader
        decoder = "echo ready; until [ -e told ]; do sleep 0; done"
        decode = lambda _: subprocess.run(["sh", "-c", decoder]).returncode
        signal.signal(signal.SIGTERM, lambda *_: Path("told").touch())
        print("saved", *DataLoader([0], num_workers=1, collate_fn=decode))
    """
    job = launch.start("--shutdown-timeout", NEVER, rank_script(launch, body)).wait_for("ready")
    assert job.signal(signal.SIGTERM).wait().out == "ready\nsaved 0\n", job.err


@pytest.mark.parametrize("method", ["fork", "forkserver"])
@pytest.mark.parametrize(("stop", "grace"), [(signal.SIGTERM, 30), (signal.SIGINT, NEVER)])
def test_stuck_data_workers_do_not_cost_a_trainer_its_save(launch, method, stop, grace):
    body = """
        import torch.utils.data
        # As if there were so many workers that torch's wait for each outlasted any grace.
        torch.utils.data._utils.MP_STATUS_CHECK_INTERVAL = 3600

        class Stream(torch.utils.data.IterableDataset):
            def __iter__(self):
                yield 0
                Path("stuck").touch()
                forever()

        if __name__ == "__main__":
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
            try:
                for _ in torch.utils.data.DataLoader(
                    Stream(), num_workers=1, multiprocessing_context=sys.argv[1]
                ):
                    wait_for_file("stuck")
                    print("ready")
                    forever()
            finally:
                print("saved")
    """
    job = launch.start("--shutdown-timeout", grace, rank_script(launch, body), method)
    assert job.wait_for("ready").signal(stop).wait().out == "ready\nsaved\n", job.err
    assert "DataLoader worker" not in job.err


def test_a_stuck_data_worker_does_not_hold_up_a_stop(launch):
    body = """
        from torch.utils.data import DataLoader
        stuck = DataLoader([0], num_workers=1, collate_fn=lambda _: (print("ready"), forever()))
        list(stuck)
    """
    job = launch.start("--linger", NEVER, rank_script(launch, body)).wait_for("ready")
    assert "launch: killed" not in job.signal(signal.SIGTERM).wait(143).err


def test_a_helper_that_outlives_its_fork_server_keeps_its_data_workers(launch):
    body = """
        import multiprocessing

        def evaluate():
            from torch.utils.data import DataLoader
            server = os.getppid()
            batches = iter(DataLoader(range(99), num_workers=1, multiprocessing_context="fork"))
            next(batches)
            os.kill(server, signal.SIGKILL)
            Path("begun").touch()
            wait_for_file("go")
            print("evaluated", len(list(batches)), "more")

        if __name__ == "__main__":
            multiprocessing.get_context("forkserver").Process(target=evaluate).start()
            wait_for_file("begun")
            os.kill(os.getpid(), signal.SIGKILL)
    """
    job = launch.start("--linger", NEVER, rank_script(launch, body)).wait_for("(--linger)")
    touch(launch, "go")
    assert job.wait(137).out == "evaluated 98 more\n"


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


TRAINER = """
stops = []
for number in signal.SIGINT, signal.SIGTERM:
    signal.signal(number, lambda *_: stops.append(1))
if "join" in sys.argv:
    import socket
    store = socket.create_connection((os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])))
print("ready", flush=True)
while not stops:
    time.sleep(0.005)
print("saving", flush=True)
wait_for_file("disk-is-done")
print("saved after", len(stops), flush=True)
"""
DETACHING = "import subprocess, sys; subprocess.{}(sys.argv[1:], start_new_session=True{})"


@pytest.mark.parametrize(
    "line",
    [
        "timeout 4h $T; :",
        "exec timeout 4h $T",
        "timeout 4h $T 2>&1 | tee log",
        "$T 2>&1 | cat | tee log",
        "exec > >(tee log) 2>&1; exec $T",
        "set -m; $T; :",
        "setsid $T; :",
        f"exec $PYTHON_EXEC -c '{DETACHING.format('run', '')}' $T",
        f"exec $PYTHON_EXEC -c '{DETACHING.format('run', ', timeout=9999')}' $T join",
    ],
)
def test_a_stop_reaches_the_trainer_once_behind_any_wrapper(launch, line):
    rank_script(launch, TRAINER)
    wrapper = launch.write(f'#!/bin/bash\nT="$PYTHON_EXEC job.py"\n{line}', "run.sh")
    job = launch.start("--linger", NEVER, "--shutdown-timeout", NEVER, wrapper).wait_for("ready")
    job.signal(signal.SIGTERM).wait_for("saving")
    touch(launch, "disk-is-done")
    assert "saved after 1\n" in job.wait(143).out


@pytest.mark.parametrize("grace", [NEVER, 0.5])
def test_a_python_wrapper_hears_of_ctrl_c_once_its_trainer_has_gone(launch, grace):
    rank_script(launch, TRAINER)
    wrapper = """
        import subprocess, sys
        try:
            subprocess.run([sys.executable, "job.py"])
            print("next run")
        except KeyboardInterrupt:
            print("wrapper interrupted")
    """
    job = launch.start("--shutdown-timeout", grace, launch.write(wrapper, "sweep.py"))
    job.wait_for("ready").signal(signal.SIGINT).wait_for("saving")
    expected = "ready\nsaving\nwrapper interrupted\n"
    if grace == NEVER:
        time.sleep(0.5)  # subprocess.run would have killed the trainer after half of this
        touch(launch, "disk-is-done")
        expected = expected.replace("wrapper", "saved after 1\nwrapper")
    assert job.wait(130).out == expected


def test_a_wrapper_may_tell_a_shielded_trainer_in_its_own_way(launch):
    body = "signal.signal(signal.SIGUSR1, lambda *_: sys.exit('saved'))\nprint('ready')\nforever()"
    rank_script(launch, body)
    line = "trap 'kill -USR1 $!; wait' TERM; setsid $PYTHON_EXEC -u job.py & wait"
    job = launch.start(launch.write(f"#!/bin/bash\n{line}", "run.sh")).wait_for("ready")
    assert "saved" in job.signal(signal.SIGTERM).wait(143).err


def test_the_grace_holds_when_a_scheduler_ends_the_wrapper_first(launch):
    rank_script(launch, TRAINER)
    wrapper = launch.write('#!/bin/bash\necho $$ >shell; "$PYTHON_EXEC" job.py; :', "run.sh")
    job = launch.start("--linger", NEVER, wrapper).wait_for("ready")
    os.killpg(int((launch.folder / "shell").read_text()), signal.SIGTERM)
    job.wait_for("(--linger)").signal(signal.SIGTERM)
    job.wait_for("(--shutdown-timeout) for")
    touch(launch, "disk-is-done")
    assert "saved after 1\n" in job.wait(143).out


def test_a_trainer_that_outlasts_its_grace_is_killed_and_named(launch):
    rank_script(launch, TRAINER)
    wrapper = launch.write('#!/bin/bash\ntimeout 4h "$PYTHON_EXEC" job.py; :', "run.sh")
    job = launch.start("--shutdown-timeout", 0.2, "--report", "r.json", wrapper).wait_for("ready")
    job.signal(signal.SIGTERM).wait(143)
    assert killed(launch) == {(f"{Path(sys.executable).name} job.py", 9)}


@pytest.mark.parametrize(
    "front",
    [
        ["timeout", "--foreground", "1h"],
        [sys.executable, "-c", "import subprocess, sys; subprocess.run(sys.argv[1:])"],
    ],
    ids=["timeout", "subprocess.run"],
)
def test_one_ctrl_c_keeps_its_grace_behind_a_front_end(launch, front):
    script = rank_script(launch, TRAINER)
    # The shell keeps the terminal's session alive.
    shell = ["sh", "-c", 'trap : INT; "$@"; touch front-ended; read _', "sh"]
    command = [*shell, *front, LAUNCH, "-n", 2, "--shutdown-timeout", NEVER, script]
    terminal = Terminal(launch, *command).wait_for("ready", 2).type("\x03").wait_for("saving", 2)
    if front[0] != "timeout":
        wait_until((launch.folder / "front-ended").exists)
    touch(launch, "disk-is-done")
    terminal.wait_for("saved after 1", 2).wait_for("stopped by SIGINT").type("\n").wait(0)
    wait_until(lambda: not launch.survivors())


def test_a_stop_keeps_its_grace_when_the_parent_dies_but_not_when_it_asks_for_a_kill(launch):
    script = rank_script(launch, TRAINER)
    for dies in False, True:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            options = ["--shutdown-timeout", NEVER, "--parent-fd", theirs.fileno()]
            job = launch.start(*options, script, pass_fds=[theirs.fileno()]).wait_for("ready")
            job.signal(signal.SIGTERM).wait_for("saving")
            if dies:
                ours.close()
                launch.run("ctl", "status", job.pid)  # so the launcher has seen that
                touch(launch, "disk-is-done")
            else:
                ours.shutdown(socket.SHUT_WR)
            assert ("saved" in job.wait(143).out) == dies


def test_a_second_ctrl_c_kills_at_once(launch):
    options = ["-n", 2, "--shutdown-timeout", NEVER]
    terminal = Terminal(launch, LAUNCH, *options, rank_script(launch, TRAINER))
    terminal.wait_for("ready", 2).type("\x03").wait_for("saving", 2)
    time.sleep(0.25)  # any sooner, it is a copy of the first
    terminal.type("\x03").wait(130)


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


SHIELDING = """
    import subprocess, sys
    trainer = subprocess.Popen([sys.executable, "-u", "job.py"], start_new_session=True)
    try:
        trainer.wait()
    except KeyboardInterrupt:
        if "tells" in sys.argv:
            trainer.terminate()
            trainer.wait()
"""


@pytest.mark.parametrize("wrapper, linger", [("tells", NEVER), ("leaves", 0)])
def test_ctrl_c_is_left_to_a_python_wrapper_that_shields_its_trainer(launch, wrapper, linger):
    body = """
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, lambda got, _: sys.exit(f"saved at {signal.Signals(got).name}"))
        print("ready")
        forever()
    """
    rank_script(launch, body)
    job = launch.start("--linger", linger, launch.write(SHIELDING, "run.py"), wrapper)
    assert "saved at SIGTERM" in job.wait_for("ready").signal(signal.SIGINT).wait(130).err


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
