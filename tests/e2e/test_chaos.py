"""Random kills, stops, signals and floods. scripts/chaos runs many more rounds."""

import os
import random
import signal
from pathlib import Path

import pytest
from harness import wait_until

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
    options = [
        "-n",
        count,
        "--max-restarts",
        restarts,
        "--shutdown-timeout",
        0.05,
        "--report",
        "r.json",
    ]
    options += chance.choice([[], ["--label"], ["--local-ranks-filter", 0]])
    with open(os.devnull, "w") as nowhere:
        job = launch.start(
            *options, launch.write(RANK, "rank.sh"), habits, stdout=nowhere, stderr=nowhere
        )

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
    assert not launch.survivors() and not list(launch.temp.iterdir())
    assert (launch.folder / "r.json").exists()
