"""A file system that stops answering, as NFS and Lustre do, delays no kill and no exit."""

import json
import os
import signal

import disks
import pytest
from harness import process_state, wait_until

disk = disks.disk  # fixture

# Rank 1 fails when told to. Rank 0 would run for ever.
RANKS = [
    *("-n", 2, "--no-python", "sh", "-c"),
    'echo $$$$ >pid$RANK; echo up; until [ "$RANK" = 1 -a -e fail ]; do sleep 0.02; done; exit 3',
]


def stalled_job(launch, disk, *options):
    job = launch.start(*options, *RANKS).wait_for("up", 2)
    disk.stall()
    return job, int((launch.folder / "pid0").read_text())


@pytest.mark.parametrize("option", ["--log-dir", "--report"])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_the_job(launch, disk, option, number):
    job, rank = stalled_job(launch, disk, "--tee", 3, option, disk.path / "out")
    job.signal(number).wait(143 if number == signal.SIGTERM else -number)
    assert process_state(rank) is None


def test_a_failure_ends_the_ranks_at_once_and_the_files_follow_when_they_can(launch, disk):
    options = ["--tee", 3, "--log-dir", disk.path / "logs", "--report", disk.path / "report"]
    job, rank = stalled_job(launch, disk, *options)
    (launch.folder / "fail").touch()
    job.wait_for("waiting for the disk")
    assert process_state(rank) is None and "rank 1" in job.err
    disk.resume()
    job.wait(3)
    assert json.loads((disk.content / "report").read_text())["exit_code"] == 3
    assert [log.read_text() for log in disk.content.rglob("stdout.log")] == ["up\n", "up\n"]


def test_a_restart_does_not_wait_for_the_log_folder(launch, disk):
    job, _ = stalled_job(launch, disk, "--max-restarts", 1, "--log-dir", disk.path / "logs")
    (launch.folder / "fail").touch()
    assert job.wait(3).out.count("up") >= 3 and "the ranks start without waiting" in job.err


@pytest.mark.parametrize("event", ["stop", "failure"])
def test_ranks_that_run_are_supervised_while_the_start_of_others_hangs(launch, disk, event):
    # Rank 0 stalls the disk from which the later ranks have yet to be started.
    (disk.content / "rank").write_text('#!/bin/sh\nexec /bin/sh -c "$1"\n')
    (disk.content / "rank").chmod(0o755)
    work = f"""
        trap 'touch saved; exit' TERM
        [ $RANK != 0 ] || {{ kill -STOP {disk.server_pid}; echo stalled; }}
        until [ $RANK = 0 -a -e fail ]; do sleep 0.1; done; exit 3
    """
    job = launch.start("-n", 200, "--linger", 0, "--no-python", disk.path / "rank", work)
    job.wait_for("stalled")
    if event == "stop":
        job.signal(signal.SIGTERM)
        wait_until((launch.folder / "saved").exists)
    else:
        (launch.folder / "fail").touch()
        job.wait_for("rank 0 on")
    disk.resume()
    job.wait(143 if event == "stop" else 3)


def test_a_stalled_temporary_folder_does_not_hold_up_the_exit(launch, disk):
    job = launch.start(*RANKS, env={"TMPDIR": disk.path}).wait_for("up", 2)
    disk.stall()
    job.signal(signal.SIGTERM).wait(143)


def test_a_report_to_a_fifo_that_nobody_reads_is_given_up_at_a_signal(launch):
    os.mkfifo(launch.folder / "report")
    job = launch.start("--report", "report", "--no-python", "true").wait_for("waiting for the disk")
    assert "the reports are not written" in job.signal(signal.SIGTERM).wait(143).err
