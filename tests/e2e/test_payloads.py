"""--payload, from the shell."""

import hashlib
import os
import pty
import random
import select
import signal
import subprocess
import sys
import time

import pytest
from cgroups import entering, memory_cgroup
from harness import LAUNCH, PATIENCE, ROOT, wait_until
from machines import forbidding, with_mounts

DATA = random.Random(0).randbytes(3_000_001)
SUM = hashlib.sha256(DATA).hexdigest()
CHECKSUM = ["/bin/sh", "-c", 'sha256sum <"$LAUNCH_PAYLOAD_DATA" | cut -c-64']
PACKAGE = {"PYTHONPATH": ROOT / "lib" / "python"}
both_ways = pytest.mark.parametrize("via", ["memfd", "file"])


@pytest.fixture
def data(launch):
    (launch.folder / "data").write_bytes(DATA)
    return ["--payload", "data=data"]


def left_behind(launch):
    return [path for path in launch.temp.rglob("*") if "payload" in path.name]


@both_ways
def test_every_rank_runs_before_any_reads_and_all_get_the_same_bytes(launch, data, via):
    script = 'echo up; until [ -e go ]; do sleep 0.02; done; exec "$@"'
    job = launch.start("-n", 8, *data, "--payload-via", via, "/bin/sh", "-c", script, "", *CHECKSUM)
    job.wait_for("up\n", 8)
    (launch.folder / "go").touch()
    assert job.wait(0).out.split() == ["up"] * 8 + [SUM] * 8
    assert job.err == "" and not left_behind(launch)


def test_files_pipes_and_standard_input_together(launch, data):
    os.mkfifo(launch.folder / "fifo")
    show = launch.write(
        """
        #!/bin/sh
        cd /; for path in $LAUNCH_PAYLOAD_A $LAUNCH_PAYLOAD_B_2 $LAUNCH_PAYLOAD_C $LAUNCH_PAYLOAD_D
        do sha256sum <$path | cut -c-64; done
        wc -c <$LAUNCH_PAYLOAD_EMPTY; wc -c
        """,
        "show",
    )
    payloads = "--payload a=- --payload b_2=<(cat data) --payload C=fifo --payload d=data"
    line = f'cat data >fifo & cat data | "$0" -n 2 {payloads} --payload empty=/dev/null "$1"'
    job = launch.start_command("bash", "-c", line, LAUNCH, show).wait(0)
    assert sorted(job.out.split()) == sorted([SUM] * 8 + ["0"] * 4)


@both_ways
def test_readers_have_their_own_offsets_and_children_can_read_too(launch, data, via):
    script = launch.write("""
        import hashlib, os, subprocess, sys, ranklaunch
        path = os.environ["LAUNCH_PAYLOAD_DATA"]
        with open(path, "rb", 0) as first, open(path, "rb", 0) as second:
            assert first.read(100) == second.read(100)
        view = ranklaunch.payload("data")
        assert view.readonly
        print(hashlib.sha256(view).hexdigest(), flush=True)
        subprocess.run(sys.argv[1:], close_fds=True, start_new_session=True, check=True)
    """)
    job = launch.run("-n", 2, *data, "--payload-via", via, script, *CHECKSUM, env=PACKAGE)
    assert job.out.split() == [SUM] * 4


def test_ranks_map_one_copy(launch, data):
    script = launch.write("""
        import hashlib, os, re, ranklaunch
        view = ranklaunch.payload("DATA")
        hashlib.sha256(view)
        mapping = open("/proc/self/smaps").read().split("memfd:")[1]
        copied = re.search(r"Anonymous: +(\\d+)", mapping)[1]
        print(os.stat(os.environ["LAUNCH_PAYLOAD_DATA"]).st_ino, copied)
    """)
    lines = launch.run("-n", 3, *data, script, env=PACKAGE).out.splitlines()
    assert lines == [lines[0]] * 3 and lines[0].endswith(" 0")


def test_a_pipe_whose_producer_gave_nothing_is_refused(launch):
    job = launch.start_command("bash", "-c", '"$0" --payload a=<(false) echo ran', LAUNCH).wait(2)
    assert "the pipe of payload A gave nothing" in job.err and not job.out


def test_an_empty_and_a_missing_payload_from_python(launch):
    script = launch.write("import ranklaunch as r; print(len(r.payload('a'))); r.payload('b')")
    job = launch.run("--payload", "a=/dev/null", script, env=PACKAGE, status=1)
    assert job.out == "0\n" and "no payload B (it has: A)" in job.err


def test_no_rank_can_change_a_memfd(launch, data):
    script = launch.write("""
        import mmap, os, sys
        path = os.environ["LAUNCH_PAYLOAD_DATA"]
        os.chmod(path, 0o600)
        fd = os.open(path, os.O_RDWR)
        for change in [
            lambda: os.write(fd, b"x"),
            lambda: os.ftruncate(fd, 0),
            lambda: os.ftruncate(fd, 1 << 30),
            lambda: mmap.mmap(fd, 0),
        ]:
            try:
                change()
            except PermissionError:
                print("refused")
        os.execv(sys.argv[1], sys.argv[1:])
    """)
    assert launch.run(*data, script, *CHECKSUM).out.split() == ["refused"] * 4 + [SUM]


@both_ways
def test_a_restart_sees_the_same_bytes_though_the_source_has_changed(launch, data, via):
    script = '"$@"; echo new >data; [ "$TORCHELASTIC_RESTART_COUNT" = 1 ]'
    args = [*data, "--payload-via", via, "--max-restarts", 1]
    assert launch.run(*args, "/bin/sh", "-c", script, "", *CHECKSUM).out.split() == [SUM] * 2


def test_a_file_that_a_rank_has_changed_is_not_given_to_the_next_attempt(launch, data):
    script = 'echo ran; chmod u+w "$LAUNCH_PAYLOAD_DATA"; echo x >>"$LAUNCH_PAYLOAD_DATA"; exit 1'
    args = [*data, "--payload-via", "file", "--max-restarts", 1]
    job = launch.run(*args, "/bin/sh", "-c", script, status=125)
    assert job.out == "ran\n" and "payload DATA was changed" in job.err


@pytest.mark.parametrize("end", ["exit", "timeout", "SIGTERM", "SIGKILL", "SIGKILL to the group"])
def test_a_file_is_private_read_only_and_removed_on_every_way_out(launch, data, end):
    show = 'stat -c "%a %n" "$LAUNCH_PAYLOAD_DATA" "${LAUNCH_PAYLOAD_DATA%/*}"; echo up; '
    limit = ["--exit-timeout", "1ms"] if end == "timeout" else []
    script = show + ("exit 3" if end == "exit" else "[ $RANK = 0 ] || exec sleep 999")
    job = launch.start("-n", 2, *data, "--payload-via", "file", *limit, "/bin/sh", "-c", script)
    job.wait_for("up\n", 2 if end.startswith("SIG") else 1)
    if end.endswith("group"):
        os.killpg(job.pid, signal.SIGKILL)
    elif end.startswith("SIG"):
        job.signal(signal.Signals[end])
    assert job.wait().status != 0
    modes = dict(line.split(" ", 1)[::-1] for line in job.out.splitlines() if line != "up")
    assert sorted(modes.values()) == ["400", "700"]
    wait_until(lambda: not any(map(os.path.exists, modes)) and not launch.survivors())


@pytest.mark.parametrize("missing", ["/proc", "memfd_create"])
def test_without_memfd_or_proc_a_file_is_used(launch, data, missing):
    no_proc = missing == "/proc"
    prefix = with_mounts("mount -t tmpfs none /proc") if no_proc else forbidding(launch, missing)
    script = 'echo $LAUNCH_PAYLOAD_DATA; exec "$@"'
    job = launch.run(*data, "/bin/sh", "-c", script, "", *CHECKSUM, prefix=prefix)
    path, checksum = job.out.splitlines()
    assert checksum == SUM and not path.startswith("/proc") and not os.path.exists(path)

    parent = (
        "import ranklaunch; print(ranklaunch.spawn(max, [1], 3)); ranklaunch.spawn(divmod, [0])"
    )
    env = {**PACKAGE, "LAUNCH_BINARY": LAUNCH}
    job = launch.start_command(*prefix, sys.executable, "-c", parent, env=env).wait(1)
    assert job.out == "[1, 1, 2]\n" and "ProcessRaisedException" in job.err
    wait_until(lambda: not launch.survivors())


@pytest.mark.parametrize(
    ("payloads", "said"),
    [
        (["a=absent"], "payload A from absent: No such file"),
        (["a=."], "Is a directory"),
        (["data"], "NAME=FILE"),
        (["a="], "--payload"),
        (["=data"], "--payload"),
        (["a-b=data"], "a-b"),
        (["a=data", "A=data"], "given twice"),
        (["a=-", "b=/dev/stdin"], "both read standard input"),
        (["a=fifo", "b=./fifo"], "A and B both read the same pipe"),
        (["a=beyond_the_limit"], "over the limit of 1 TiB"),
    ],
)
def test_bad_payloads_start_nothing(launch, data, payloads, said):
    os.mkfifo(launch.folder / "fifo")
    with open(launch.folder / "beyond_the_limit", "wb") as sparse:
        sparse.truncate((1 << 40) + 1)
    job = launch.run(*(f"--payload={payload}" for payload in payloads), "/bin/echo", status=2)
    assert said in job.err and job.err.count("\n") == 1 and job.out == ""


def test_a_payload_and_a_chosen_rank_cannot_both_read_standard_input(launch):
    job = launch.run("--payload=a=-", "--stdin=0", "/bin/echo", status=2)
    assert "payload A and --stdin 0 both read standard input" in job.err
    launch.run("--payload=a=-", "--stdin=none", "/bin/echo")


def test_a_payload_beyond_the_memory_is_refused_before_it_is_read(launch):
    with open(launch.folder / "huge", "wb") as sparse:
        sparse.truncate(1 << 40)
    job = launch.run("--payload", "a=huge", "/bin/echo", status=125)
    assert "memory available" in job.err and "--payload-via file" in job.err and job.out == ""


def test_an_endless_source_stops_short_of_the_cgroups_memory_limit(launch):
    with memory_cgroup("64M") as group:
        job = launch.run("--payload=a=/dev/zero", "/bin/echo", prefix=entering(group), status=125)
    assert "memory available" in job.err and job.out == ""


def test_an_endless_source_stops_at_the_end_of_the_disk(launch):
    prefix = with_mounts(f"mount -t tmpfs -o size=4m none '{launch.temp}'")
    args = ["--payload", "a=/dev/zero", "--payload-via", "file", "/bin/echo"]
    job = launch.run(*args, prefix=prefix, status=125)
    assert "does not fit" in job.err and "TMPDIR" in job.err and job.out == ""


@both_ways
def test_a_slow_read_shows_progress_on_a_terminal_and_can_be_interrupted(launch, via):
    terminal, their_end = pty.openpty()
    args = ["--payload", "a=-", "--payload-via", via, "/bin/echo"]
    job = launch.start(*args, stdin=subprocess.PIPE, stderr=their_end)
    os.close(their_end)
    with job.process.stdin as source, open(terminal, "rb", 0) as screen:
        source.write(bytes(2 << 20))
        source.flush()
        shown, deadline = b"", time.monotonic() + PATIENCE
        while b"reading payload A: 2" not in shown:
            assert select.select([screen], [], [], deadline - time.monotonic())[0], shown
            shown += screen.read(4096)
        job.signal(signal.SIGINT).wait(128 + signal.SIGINT)
    assert job.out == "" and not left_behind(launch)
