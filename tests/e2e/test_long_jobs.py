"""A job outlives a machine that is not tidy, and is a good neighbour on it."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness import LAUNCH, process_state, require, wait_until

from scripts import rank_script


@pytest.fixture
def small_disk(launch):
    """A prefix that runs a command with a disk of 256 KiB at disk/."""
    (launch.folder / "disk").mkdir()
    mount = 'mount -t tmpfs -o size=256k,nr_inodes=64 none disk && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    works = subprocess.run([*prefix, "true"], cwd=launch.folder).returncode == 0
    require(works, "cannot mount a tmpfs")
    return prefix


# The launcher writes in the background, so the rank floods it to know that the write was tried.
FILLS_THE_DISK = """
print("before")
while not any("before" in p.read_text() for p in Path("disk").rglob("*.log")):
    time.sleep(0.005)
os.system("cat /dev/zero >disk/filler 2>/dev/null")
for _ in range(4096):
    print("x" * 1023)
os.remove("disk/filler")
while not any("after" in p.read_text() for p in Path("disk").rglob("*.log")):
    for log in Path("disk").rglob("*.log"):
        if "launch:" in (text := log.read_text()):
            Path("seen").write_text(text)
        os.truncate(log, 0) if log.stat().st_size > 200_000 else None
    print("after")
    time.sleep(0.005)
for log in Path("disk").rglob("*.log"):
    with open("seen", "a") as seen:
        seen.write(log.read_text())
"""
LOST = r"launch: [\d.]+ MiB of {} was lost: No space left on device"


def test_the_console_resumes_after_a_full_disk(launch, small_disk):
    to_disk = [*small_disk, "sh", "-c", '"$@" >>disk/console.log 2>&1', "sh"]
    launch.run(rank_script(launch, FILLS_THE_DISK), prefix=to_disk)
    assert re.search("(?m)^" + LOST.format("output"), (launch.folder / "seen").read_text())


def test_a_gap_in_standard_output_is_told_on_standard_error(launch, small_disk):
    to_disk = [*small_disk, "sh", "-c", '"$@" >>disk/console.log', "sh"]
    job = launch.run(rank_script(launch, FILLS_THE_DISK), prefix=to_disk)
    assert re.search(LOST.format("standard output"), job.err)
    assert "launch:" not in (launch.folder / "seen").read_text()


def test_log_files_resume_too(launch, small_disk):
    script = rank_script(launch, FILLS_THE_DISK)
    job = launch.run("-r", 1, "--log-dir", "disk", script, prefix=small_disk)
    assert re.search(LOST.format("the logs"), job.err)
    assert re.search("(?m)^" + LOST.format("output"), (launch.folder / "seen").read_text())


def test_a_log_that_could_not_be_created_begins_once_there_is_room(launch, small_disk):
    script = rank_script(
        launch,
        """
        if attempt == 0:
            os.system("mkdir disk/f; touch $(seq -f disk/f/%g 64) 2>/dev/null")
            sys.exit(1)
        wait_for_file("warned")
        os.system("rm -r disk/f")
        print("kept")
        # The link `latest` may lead to the same log.
        while {log.read_text() for log in Path("disk").glob("*/attempt_1/0/*.log")} != {"kept\\n"}:
            time.sleep(0.005)
        """,
    )
    job = launch.start("-r", 1, "--log-dir", "disk", "--max-restarts", 1, script, prefix=small_disk)
    job.wait_for("its logs are incomplete")
    (launch.folder / "warned").touch()
    assert "stdout.log: No space left on device" in job.wait(0).err


def test_a_restart_finds_all_its_files_after_a_cleaner(launch):
    script = rank_script(
        launch,
        """
        import shutil
        assert Path(os.environ["LAUNCH_PAYLOAD_P"]).read_text() == "data"
        assert "PYTHONPATH" not in os.environ, "the stack hook has not run"
        os.close(os.open(os.environ["TORCHELASTIC_TIMER_FILE"], os.O_WRONLY | os.O_NONBLOCK))
        Path(os.environ["LAUNCH_HEARTBEAT"]).touch()
        Path(os.environ["TORCHELASTIC_ERROR_FILE"]).touch()
        if attempt == 0:
            shutil.rmtree(Path(os.environ["LAUNCH_HEARTBEAT"]).parent, ignore_errors=True)
            sys.exit(3)
        """,
    )
    options = ["--payload", f"p={launch.write('data', 'data')}", "--payload-via", "file"]
    env = {"TORCHELASTIC_ENABLE_FILE_TIMER": 1, "PYTHONPATH": None}
    job = launch.run(*options, "--hang-timeout", "1h", "--max-restarts", 1, script, env=env)
    assert "exited 3; restart 1" in job.err and not list(launch.temp.iterdir())


def test_a_cleaner_that_goes_by_age_finds_nothing(launch):
    options = ["--payload", f"p={launch.write('data', 'data')}", "--payload-via", "file"]
    find = ["find", launch.temp, "-mtime", "+10", "-o", "-atime", "+10"]
    assert launch.run(*options, "--hang-timeout", "1h", *find).out == ""


def test_a_folder_whose_name_another_user_has_taken_is_not_used(launch):
    require(os.geteuid() == 0, "needs root, to be another user")
    ranks = 'd=${LAUNCH_HEARTBEAT%/*}; echo ran; chown nobody "$d"; exit 1'
    job = launch.run("--hang-timeout", "1h", "--max-restarts", 1, "sh", "-c", ranks, status=125)
    assert job.out == "ran\n" and "another user" in job.err


@pytest.mark.parametrize("trouble", ["behind", "ahead", "removed"])
def test_heartbeats_count_whatever_befalls_their_file(launch, trouble):
    script = rank_script(
        launch,
        """
        import contextlib, shutil
        beat = Path(os.environ["LAUNCH_HEARTBEAT"])
        skew = {"behind": -60, "ahead": 60}.get(sys.argv[1], 0)
        for step in range(80):
            with contextlib.suppress(OSError):
                os.utime(beat, (time.time() + skew,) * 2)
            if step == 10 and sys.argv[1] == "removed":
                shutil.rmtree(beat.parent, ignore_errors=True)
            time.sleep(0.05)
        print("stuck now")
        forever()
        """,
    )
    job = launch.run("--hang-timeout", 1.5, script, trouble, env={"LAUNCH_PY_SPY": ""}, status=124)
    assert job.out == "stuck now\n" and "no heartbeat" in job.err


def test_a_quiet_rank_does_not_wait_for_one_that_floods_a_stuck_console(launch):
    script = rank_script(
        launch,
        """
        import select
        if rank == 0:
            while select.select([], [1], [], 0.5)[1]:
                os.write(1, b"x" * 999 + b"\\n")
            Path("flooded").touch()
        else:
            wait_for_file("flooded")
            for _ in range(100):  # more than its pipe holds
                print("y" * 999)
            Path("got-through").touch()
        forever()
        """,
    )
    read, write = os.pipe()
    with open(read), open(write, "w") as stuck:
        job = launch.start("-n", 2, script, stdout=stuck)
        wait_until((launch.folder / "got-through").exists)
        job.signal(signal.SIGTERM).wait(143)


def test_a_rank_does_not_wait_for_anothers_open_line(launch):
    script = rank_script(
        launch,
        """
        if rank == 0:
            print("downloading", end="")
            wait_for_file("done")
        else:
            wait_for_file("seen")
            os.write(1, (b"x" * 99 + b"\\n") * 10_000)
            Path("done").touch()
        """,
    )
    # The mixer's own test has the clock; this shows that all of it arrives, in whole lines.
    job = launch.start("-n", 2, script).wait_for("downloading")
    (launch.folder / "seen").touch()
    assert job.wait(0).out == "downloading\n" + ("x" * 99 + "\n") * 10_000


@pytest.mark.parametrize("count", [24, 300])
def test_the_jobs_pipes_stay_within_their_budget(launch, many_descriptors, count):
    busy = "i=0; while [ $((i += 1)) -le 100 ]; do echo; echo >&2; sleep 0.001; done"
    ranks = f'[ "$RANK" -ge 24 ] || {{ {busy}; }}; echo "pid $$$$."; exec sleep 1000'
    job = launch.start("-n", count, "sh", "-c", ranks).wait_for(".\n", count)
    sizes = subprocess.check_output(
        [
            sys.executable,
            "-c",
            "import fcntl, sys; print(sum(fcntl.fcntl(open(p, 'wb'), 1032) for p in sys.argv[1:]))",
            *(f"/proc/{pid}/fd/{fd}" for pid in re.findall(r"pid (\d+)", job.out) for fd in (1, 2)),
        ]
    )
    assert int(sizes) <= 20 << 20
    job.signal(signal.SIGTERM).wait(143)


@pytest.mark.parametrize("mode", [[], ["--preload=json"]])
def test_stack_dumps_stay_out_of_the_ranks_output(launch, mode):
    script = rank_script(
        launch,
        """
        import threading
        def log():
            while not os.path.exists("done"):
                os.write(2, b"line\\n")
                time.sleep(0.00005)
        def deep(depth):
            deep(depth - 1) if depth else (print("ready"), thread.join())
        (thread := threading.Thread(target=log)).start()
        deep(40)
        """,
    )
    job = launch.start("-n", 2, *mode, script, env={"LAUNCH_PY_SPY": ""}).wait_for("ready", 2)
    for _ in range(10):
        assert "ranks 0-1 are in" in launch.run("ctl", "stacks", job.pid).out
    (launch.folder / "done").touch()
    assert set(job.wait(0).err.splitlines()) == {"line"}


def test_no_dump_goes_to_a_file_that_took_the_hooks_descriptor(launch):
    body = """
        os.closerange(3, 99)
        files = [open(f"f{n}", "w") for n in range(9)]
        print("up")
        forever()
    """
    job = launch.start(rank_script(launch, body), env={"LAUNCH_PY_SPY": ""}).wait_for("up")
    assert "asleep" in launch.run("ctl", "stacks", job.pid).out
    assert not any(file.read_text() for file in launch.folder.glob("f?"))
    job.signal(signal.SIGTERM).wait(143)


def test_payloads_open_though_the_program_may_only_be_run(launch):
    require(os.geteuid() == 0, "needs root, to be another user")
    folder = Path(subprocess.check_output(["mktemp", "-d", "-p", "/tmp"], text=True).strip())
    try:
        folder.chmod(0o755)
        Path(shutil.copy(LAUNCH, folder / "launch")).chmod(0o711)
        (folder / "data").write_text("data")
        nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "env"]
        command = ["./launch", "--payload", "p=data", "/bin/sh", "-c", 'cat "$LAUNCH_PAYLOAD_P"']
        env = {"PATH": "/usr/bin:/bin", "TMPDIR": None}
        assert launch.start_command(*nobody, *command, cwd=folder, env=env).wait(0).out == "data"
    finally:
        shutil.rmtree(folder)


def test_every_path_in_a_job_file_may_start_at_home(launch):
    launch.write("data", "home/data")
    launch.write("import os; print(open(os.environ['LAUNCH_PAYLOAD_D']).read())", "home/job.py")
    launch.write('{"payload": {"d": "~/data"}, "command": ["~/job.py"]}', "home/job.json")
    assert launch.run("--config=~/job.json", env={"HOME": launch.folder / "home"}).out == "data\n"


def test_a_job_removes_the_folder_of_one_that_was_killed_and_no_other(launch):
    def start():
        before = set(launch.temp.iterdir())
        job = launch.start("sh", "-c", "echo $PPID; exec sleep 1000").wait_for("\n")
        (folder,) = set(launch.temp.iterdir()) - before
        return job, folder

    (launch.temp / "launch-notes").mkdir()
    running, its_folder = start()
    (its_folder / "proof").touch()
    victim, abandoned = start()
    for number in signal.SIGSTOP, signal.SIGKILL:
        for pid in int(victim.out), victim.pid:
            os.kill(pid, number)
    victim.wait()
    wait_until(lambda: process_state(int(victim.out)) in (None, "Z"))
    later, _ = start()
    wait_until(lambda: not abandoned.exists())
    assert (its_folder / "proof").exists() and (launch.temp / "launch-notes").exists()
    for job in running, later:
        job.signal(signal.SIGTERM).wait(143)
