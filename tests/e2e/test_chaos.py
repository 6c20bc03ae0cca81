"""Random kills, stops, signals and floods. scripts/chaos runs many more rounds."""

import json
import os
import random
import signal
import subprocess
from pathlib import Path

import multinode
import pytest
from harness import wait_until

nodes = multinode.nodes  # a fixture

FIRST = int(os.environ.get("LAUNCH_CHAOS_SEED", "0"))
ROUNDS = int(os.environ.get("LAUNCH_CHAOS_ROUNDS", "40"))

RANK = """
#!/bin/sh
case $(echo "$1" | cut -c$((RANK + 1))) in
  d) (setsid sh -c 'trap "" TERM; exec sleep 1000' &) ;;
  f) yes flood & ;;
  l) cat /dev/zero >&2 & ;;
  t) trap '' TERM ;;
esac
echo $$ >draft.$RANK; mv draft.$RANK pid.$TORCHELASTIC_RESTART_COUNT.$RANK
while [ ! -e finish ]; do sleep 0.01; done
"""


@pytest.mark.parametrize("seed", range(FIRST, FIRST + ROUNDS))
def test_chaos(launch, seed):
    chance = random.Random(seed)
    count, restarts = chance.randint(1, 5), chance.randint(0, 2)
    habits = "".join(chance.choice("dflt..") for _ in range(count))
    options = ["-n", count, "--max-restarts", restarts, "--report", "r.json"]
    linger = chance.choice([0, 0.05])
    floods = set(habits) & set("fl")  # which would be waited for, as helpers at work
    options += ["--shutdown-timeout", 0.05, "--linger", 0 if floods else linger]
    options += chance.choice([[], ["--label"], ["--local-ranks-filter", 0]])
    last_output = launch.start_command("tail", "-c", 16384, stdin=subprocess.PIPE)
    with last_output.process.stdin as console:
        script = launch.write(RANK, "rank.sh")
        job = launch.start(*options, script, habits, stdout=console, stderr=console)

    def ranks_of(attempt):
        files = [launch.folder / f"pid.{attempt}.{rank}" for rank in range(count)]
        wait_until(lambda: all(map(Path.exists, files)) or job.process.poll() is not None)
        return [int(file.read_text()) for file in files]

    attempt, expected = 0, None
    while expected is None:
        ranks = ranks_of(attempt)
        move = chance.choice(
            ["kill", "kill", "pause", "notify", "suspend", "stop", "slay", "finish"]
        )
        if move == "kill":
            number = chance.choice([signal.SIGKILL, signal.SIGALRM])
            frozen, victim = chance.choice(ranks), chance.choice(ranks)
            if frozen != victim:
                os.kill(frozen, signal.SIGSTOP)
            os.kill(victim, number)
            attempt += 1
            if attempt > restarts:
                expected = 128 + number
            elif chance.random() < 0.3:
                # This lands anywhere between the failure and the next start.
                job.signal(signal.SIGTERM)
                expected = 143
        elif move == "pause":
            paused = chance.choice(ranks)
            os.kill(paused, signal.SIGSTOP)
            os.kill(paused, signal.SIGCONT)
        elif move == "notify":
            job.signal(signal.SIGWINCH)
        elif move == "suspend":
            job.signal(signal.SIGTSTP)
            os.waitid(os.P_PID, job.pid, os.WSTOPPED)
            job.signal(signal.SIGCONT)
        elif move == "stop":
            job.signal(signal.SIGTERM)
            expected = 143
        elif move == "slay":
            keeper = int(Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text())
            target = chance.choice([job.pid, -job.pid, keeper])
            os.kill(target, signal.SIGKILL)
            expected = 137 if target == keeper else -9
        else:
            (launch.folder / "finish").touch()
            expected = 0

    job.wait(expected)
    if expected == -9:
        wait_until(lambda: not launch.survivors(), "every descendant to die")
    last_output.wait(0)
    assert not launch.survivors() and not list(launch.temp.iterdir())
    report = json.loads((launch.folder / "r.json").read_text())
    assert report["exit_code"] == (137 if expected == -9 else expected)
    if expected == 0:
        assert (report["root_cause"], report["restarts"]) == (None, attempt)
    else:
        assert report["root_cause"]["message"] in last_output.out


@pytest.mark.parametrize("seed", range(FIRST, FIRST + ROUNDS // 5))
def test_chaos_on_several_nodes(nodes, launch, seed):
    chance = random.Random(seed)

    def join(*options):
        return nodes.c10d("1:4", "--max-restarts", 9, *options, conf="last_call_timeout=0")

    jobs, restarts = [join("--report", "r.json")], 0
    nodes.world(*jobs)
    for _ in range(5):
        moves = ["fail", "restart"] + ["join"] * (4 - len(jobs))
        move = chance.choice(moves + ["slay", "preempt"] * (len(jobs) - 1))
        if move == "fail":
            nodes.end_rank(chance.randrange(len(jobs)), 3)
            restarts += 1
        elif move == "restart":
            launch.run("ctl", "restart", chance.choice(jobs).pid)
        elif move == "join":
            jobs.append(join())
        elif move == "slay":
            multinode.kill_node(jobs.pop(chance.randrange(1, len(jobs))))
        else:
            jobs.pop(chance.randrange(1, len(jobs))).signal(signal.SIGTERM).wait(143)
        world = nodes.world(*jobs)
        assert {rank["TORCHELASTIC_RESTART_COUNT"] for rank in world} == {str(restarts)}

    launch.run("ctl", "stop", chance.choice(jobs).pid)
    for job in jobs:
        assert "launch ctl" in job.wait(143).err.splitlines()[-1]
    report = json.loads((launch.folder / "r.json").read_text())
    assert (report["exit_code"], report["restarts"]) == (143, restarts)
    assert not (launch.folder / "overlap").exists()
