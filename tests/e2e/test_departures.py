"""A stop, a departure or an early error has one result, on any node and in any phase."""

import os
import signal
import subprocess
from pathlib import Path

import multinode
import pytest
from harness import process_state, wait_until
from multinode import QUICK_HEARTBEAT, signal_node

nodes = multinode.nodes  # a fixture

# Saves on SIGTERM, for as long as the file $HOLD exists.
SAVER = """
    import os, pathlib, signal, sys, time

    def save(*_):
        pathlib.Path(f"saving.{os.getpid()}").touch()
        while os.path.exists(os.environ.get("HOLD", "")):
            time.sleep(0.02)
        sys.exit()

    signal.signal(signal.SIGTERM, save)
    exec(open("rank.py").read())
"""


def joined_in_turn(nodes, nnodes, options, conf="last_call_timeout=0"):
    """A launcher for each set of options. The first hosts the rendezvous."""
    saver = nodes.launch.write(SAVER, "saver.py")
    jobs = []
    for each in options:
        jobs.append(nodes.c10d(nnodes, conf=conf, program=[saver], **each))
        world = nodes.world(*jobs)
    return jobs, world


def test_a_node_that_is_preempted_while_others_still_save_leaves_alone(nodes):
    hold = nodes.folder / "hold"
    (a, b, c), world = joined_in_turn(nodes, "1:3", [{"env": {"HOLD": hold}}, {}, {}])
    hold.touch()
    c.signal(signal.SIGTERM)
    wait_until(lambda: process_state(world[1]["pid"]) is None, "the end of b's rank")
    b.signal(signal.SIGTERM)
    b.wait(143), c.wait(143)
    hold.unlink()
    nodes.world(a)
    nodes.finish(a)


@pytest.mark.parametrize("nnodes, how", [("2", "signal"), ("2", "ctl"), ("1:2", "ctl")])
def test_a_stop_between_two_attempts_reaches_every_node(nodes, launch, nnodes, how):
    failing = {"program": ["--no-python", "sh", "-c", "exit 3"]}
    a, b = [
        nodes.c10d(nnodes, "--max-restarts", 1000, conf=f"is_host={host}", **failing)
        for host in (1, 0)
    ]
    a.wait_for("exited 3", 4)  # by now the job spends nearly all its time in back-off
    b.signal(signal.SIGTERM) if how == "signal" else launch.run("ctl", "stop", b.pid)
    a.wait(143), b.wait(143)


@pytest.mark.parametrize("option", ["--log-dir", "--report"])
def test_a_path_that_one_node_cannot_write_ends_the_others_with_its_reason(nodes, option):
    conf = ["--rdzv-conf", "replace_timeout=0"]  # as under srun, where no node comes later
    env = {"LAUNCH_TOKEN": "token"}  # in the stead of srun's list, so that the first believes it
    first = nodes.static(0, 2, *conf, env=env)
    nodes.static(1, 2, *conf, option, "/proc/nowhere/at-all", env=env).wait(2)
    assert "/proc/nowhere/at-all" in first.wait(2).err


def test_the_ranks_of_a_node_that_was_paused_do_not_save_beside_the_next_attempt(nodes):
    conf = f"last_call_timeout=0,{QUICK_HEARTBEAT}"
    (a, b), world = joined_in_turn(nodes, "1:2", [{}, {}], conf)
    old = world[1]["pid"]
    signal_node(b, signal.SIGSTOP)
    os.kill(old, signal.SIGSTOP)
    nodes.world(a)
    os.kill(old, signal.SIGCONT)
    signal_node(b, signal.SIGCONT)
    b.wait()
    assert process_state(old) is None and not Path(nodes.folder, f"saving.{old}").exists()
    nodes.finish(a)


@pytest.mark.parametrize("how, status", [("closed console", 141), ("hang-up", 129)])
def test_a_node_whose_session_drops_is_replaced_in_a_fixed_job(nodes, launch, how, status):
    restarts = ["--max-restarts", 1]
    first = nodes.static(0, 2, *restarts)
    talker = ["--no-python", "sh", "-c", "while echo step; do sleep 0.05; done"]
    reader = launch.start_command("cat", stdin=subprocess.PIPE)
    with reader.process.stdin as console:
        second = nodes.static(1, 2, *restarts, program=talker, stdout=console)
    reader.wait_for("step")
    first.wait_for("up ")
    reader.signal(signal.SIGKILL) if how == "closed console" else second.signal(signal.SIGHUP)
    second.wait(status)
    reader.wait()
    first.wait_for("waiting for node rank 1")
    replacement = nodes.static(1, 2, *restarts).wait_for("up ")
    nodes.finish(first, replacement)
