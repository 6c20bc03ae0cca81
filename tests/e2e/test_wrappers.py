"""Ranks behind the shell scripts that people really write."""

import os
import shutil
import signal
import sys

import pytest

from scripts import rank_script


def wrapper(launch, line):
    return launch.write("#!/bin/bash\nset -o pipefail\n" + line, "wrapper.sh")


def test_the_culprit_is_found_when_tracebacks_go_to_stdout(launch):
    rank_script(
        launch,
        """
        if rank == 0:
            raise RuntimeError("[gloo] Connection closed by peer")
        wait_for_file("victim-gone")
        raise ValueError("the cause")
    """,
    )
    line = '"$PYTHON_EXEC" -u job.py 2>&1 | tee log$RANK || { touch victim-gone; exit 1; }'
    job = launch.run("-n", 2, wrapper(launch, line), status=1)
    assert "rank 1 on" in job.err and "exited 1: ValueError: the cause" in job.err


def test_a_failed_ranks_helper_is_not_told_to_stop_with_the_others(launch):
    helper = "touch ready; until [ -e stopped ]; do sleep 0.01; done; touch finished"
    other = "trap 'touch stopped; exit' TERM; touch trapped; sleep 1000 & wait"
    meet = "until [ -e ready ] && [ -e trapped ]; do :; done"
    line = f"if [ $RANK = 0 ]; then {other}; fi; ({helper}) & {meet}; exit 3"
    launch.run("-n", 2, wrapper(launch, line), status=3)
    assert (launch.folder / "finished").exists()


def test_sigusr1_reaches_the_handler_behind_a_shell(launch):
    rank_script(
        launch,
        """
        signal.signal(signal.SIGUSR1, lambda *_: os._exit(0))
        print("ready")
        forever()
    """,
    )
    job = launch.start(wrapper(launch, '"$PYTHON_EXEC" -u job.py; echo went on')).wait_for("ready")
    assert "went on" in job.signal(signal.SIGUSR1).wait(0).out


@pytest.mark.parametrize(
    ("line", "fault", "env", "words"),
    [
        ('"$PYTHON_EXEC" -u job.py 2>&1 | tee log', "stuck()", {"LAUNCH_PY_SPY": ""}, "in stuck"),
        ('PYTHONPATH=. "$PYTHON_EXEC" -u job.py; :', "stuck()", {}, "in stuck"),
        ('"$PYTHON_EXEC" -u job.py; :', "os.kill(os.getpid(), signal.SIGSTOP)", {}, "stopped by"),
    ],
)
def test_a_hang_is_found_below_the_shell(launch, line, fault, env, words):
    body = (
        f"def stuck(): time.sleep(1000)\nmeet(); print('up')\n{fault} if rank == 1 else forever()"
    )
    rank_script(launch, body)
    spy = shutil.which("py-spy", path=f"{sys.prefix}/bin:{os.environ['PATH']}")
    env = {"LAUNCH_PY_SPY": spy, **env}
    options = ["-n", 3, "--hang-timeout", 1, "--max-restarts", 1]
    job = launch.run(*options, wrapper(launch, line), env=env, status=124)
    restart_line = job.err.splitlines()[0]
    assert "rank 1 on" in restart_line and f"rank 1 is {words}" in restart_line
