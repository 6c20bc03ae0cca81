"""A stop reaches the trainer once and keeps its grace, whatever stands in between."""

import os
import signal
import socket
import sys
import time
from pathlib import Path

import pytest
from ending import NEVER, killed, touch
from harness import LAUNCH, wait_until
from terminal import Terminal

from scripts import rank_script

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


def test_a_trainer_whose_wrapper_has_left_is_not_waited_for_as_a_helper_at_work(launch):
    body = """
        signal.signal(signal.SIGTERM, lambda *_: sys.exit("saved"))
        print("ready")
        while True:
            pass
    """
    rank_script(launch, body)
    job = launch.start("--linger", 1, launch.write(SHIELDING, "run.py"), "leaves")
    job.wait_for("ready").signal(signal.SIGINT).wait(130)
    assert "saved" in job.err and "at work" not in job.err
