"""Ranks' output, on pipes, in files and on a terminal."""

import collections
import json
import os
import random
import signal
import stat
import subprocess
import termios
from pathlib import Path

import pytest
from harness import LAUNCH, process_state, require, wait_until
from terminal import Terminal

from scripts import rank_script


@pytest.mark.parametrize(("size", "count"), [(200, 20000), (10_000, 2000), (300_000, 20)])
@pytest.mark.parametrize("label", [False, True])
def test_no_line_is_torn_or_lost(launch, size, count, label):
    script = rank_script(launch, f"meet()\nfor _ in range({count}): print(str(rank) * {size})")
    job = launch.run("-n", 4, *(["--label"] if label else []), script)
    expected = {(f"[{rank}] " if label else "") + str(rank) * size: count for rank in range(4)}
    assert collections.Counter(job.out.splitlines()) == expected


def test_a_line_written_in_parts_stays_whole(launch):
    script = rank_script(
        launch,
        """
        if rank == 0:
            print("loading...", end="")
            wait_for_file("other-has-spoken")
            print(" done")
        else:
            wait_for_file("seen")
            print("hello")
            Path("other-has-spoken").touch()
    """,
    )
    job = launch.start("-n", 2, script).wait_for("loading...")
    (launch.folder / "seen").touch()
    assert job.wait(0).out == "loading... done\nhello\n"


def test_bytes_pass_unchanged(launch):
    data = random.Random(1).randbytes(3 << 20)
    (launch.folder / "data").write_bytes(data)
    assert launch.run("cat", "data").stdout == data
    launch.run("-r", 1, "--log-dir", "logs", "cat", "data")
    assert next(launch.folder.glob("logs/*/*/0/stdout.log")).read_bytes() == data


def test_a_ranks_two_streams_keep_their_order_on_one_console(launch):
    job = launch.run(
        "sh", "-c", "for n in 1 3 5; do echo $n; echo $((n+1)) >&2; done", stderr=subprocess.STDOUT
    )
    assert job.out.split() == list("123456")


def test_a_progress_bar_redraws_in_place_behind_its_prefix(launch):
    script = rank_script(
        launch,
        """
        for n in range(3):
            print(f"\\r{n}/3", end="")
            wait_for_file(f"seen{n}")
        print()
    """,
    )
    job = launch.start("--tee", 3, script)
    for n in range(3):
        job.wait_for(f"{n}/3")
        (launch.folder / f"seen{n}").touch()
    assert job.wait(0).stdout == b"\r[default0]:0/3\r[default0]:1/3\r[default0]:2/3\n"


def test_the_prefix_template(launch):
    env = {"TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE": "${role_name}/${rank}/${x} "}
    assert launch.run("--role", "r", "-t", 1, "echo", "hi", env=env).out == "r/0/${x} hi\n"
    flag = ["--log-line-prefix-template", "${local_rank}>"]
    assert launch.run(*flag, "-t", 1, "echo", "hi", env=env).out == "0>hi\n"


def test_logs_are_private_and_temporary_ones_go(launch):
    launch.run("--tee", 3, "--log-dir", "logs", "echo", preexec_fn=lambda: os.umask(0))
    assert all(
        stat.S_IMODE(path.stat().st_mode) & 0o077 == 0 for path in launch.folder.glob("logs/**/*")
    )
    launch.run("--tee", 3, "echo")
    launch.run(
        "--tee", 3, "--log-dir", "/dev/null", "sh", "-c", '[ -z "$TORCHELASTIC_ERROR_FILE" ]'
    )
    assert not list(launch.temp.iterdir())


def test_the_only_copy_of_some_output_is_kept(launch):
    job = launch.run("--redirects", 3, "echo", "precious")
    (log,) = launch.temp.glob("*/attempt_0/0/stdout.log")
    assert log.read_text() == "precious\n" and str(log.parents[2]) in job.err


def test_a_full_disk_gets_one_warning(launch):
    (launch.folder / "logs").mkdir()
    small = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs -o size=64k none logs && exec "$@"',
        "sh",
    ]
    require(
        subprocess.run([*small, "true"], cwd=launch.folder).returncode == 0, "cannot mount a tmpfs"
    )
    job = launch.run("-n", 2, "--tee", 3, "--log-dir", "logs", "seq", 100000, prefix=small)
    assert job.out.count("\n") == 200000
    assert job.err.count("\n") == 1 and "No space left" in job.err


def test_a_reader_that_leaves_stops_the_job_in_order(launch):
    script = rank_script(
        launch,
        """
        signal.signal(signal.SIGTERM, lambda *_: (Path(f"saved{rank}").touch(), os._exit(0)))
        meet()
        while True:
            print("line")
    """,
    )
    pipeline = ["bash", "-c", '"$@" | head -1; exit ${PIPESTATUS[0]}', "bash"]
    assert launch.run("-n", 2, script, prefix=pipeline, status=141).out == "line\n"
    assert len(list(launch.folder.glob("saved*"))) == 2


def peak_memory(job):
    keeper = int(Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text())
    status = Path(f"/proc/{keeper}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) << 10


@pytest.fixture
def stuck_pipe():
    read, write = os.pipe()
    yield write
    os.close(read)
    os.close(write)


def test_a_blocked_console_bounds_memory_and_delays_no_kill(launch, stuck_pipe):
    job = launch.start(
        "-n", 2, "sh", "-c", "echo $$$$ >pid$RANK; exec yes", stdout=stuck_pipe, stderr=stuck_pipe
    )
    files = [launch.folder / f"pid{rank}" for rank in range(2)]
    wait_until(lambda: all(file.exists() and file.read_text() for file in files))
    wait_until(lambda: all(process_state(int(file.read_text())) == "S" for file in files))
    assert peak_memory(job) < 64 << 20
    job.signal(signal.SIGTERM).wait(143)


def test_a_blocked_console_delays_neither_a_failure_nor_its_report(launch, stuck_pipe):
    ranks = "[ $RANK = 0 ] && exec sleep 1000; seq 50000; exit 3"
    job = launch.start("-n", 2, "--report", "r.json", "sh", "-c", ranks, stdout=stuck_pipe)
    wait_until((launch.folder / "r.json").exists)
    assert json.loads((launch.folder / "r.json").read_text())["exit_code"] == 3
    job.signal(signal.SIGTERM).wait(3)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_stop_during_a_failure_does_not_wait_for_a_stuck_reader(launch, stuck_pipe, number):
    script = rank_script(
        launch,
        """
        signal.signal(signal.SIGTERM, lambda *_: Path("stopping").touch())
        print("x" * 100_000)
        meet()
        sys.exit(3) if rank else forever()
    """,
    )
    options = ["--shutdown-timeout", 3, "--report", "/dev/stdout"]
    job = launch.start("-n", 2, *options, script, stdout=stuck_pipe)
    wait_until((launch.folder / "stopping").exists)
    job.signal(number).wait()
    wait_until(lambda: not launch.survivors())


def test_a_reader_that_pauses_is_no_hang(launch):
    ranks = 'touch "$LAUNCH_HEARTBEAT"; seq 1000000; touch "$LAUNCH_HEARTBEAT"'
    pipeline = ["bash", "-o", "pipefail", "-c", '"$@" | { sleep 4; wc -l; }', "bash"]
    assert launch.run("--hang-timeout", 2, "sh", "-c", ranks, prefix=pipeline).out == "1000000\n"


def test_a_line_of_a_gibibyte_takes_little_memory(launch):
    with subprocess.Popen(["wc", "-c"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as counter:
        ranks = (
            "head -c 1073741824 /dev/zero; echo written >&2; while [ ! -e go ]; do sleep 0.01; done"
        )
        job = launch.start("--label", "sh", "-c", ranks, stdout=counter.stdin).wait_for("written")
        assert peak_memory(job) < 64 << 20
        (launch.folder / "go").touch()
        job.wait(0)
        assert int(counter.communicate()[0]) == (1 << 30) + len("[0] ")


@pytest.mark.parametrize(
    ("choice", "expected"),
    [([], "[0] hi\n"), (["--stdin", 2], "[2] hi\n"), (["--stdin", "none"], "")],
)
def test_one_rank_reads_the_input(launch, choice, expected):
    with launch.write("hi\n", "input").open() as source:
        assert launch.run("-n", 3, "--label", *choice, "cat", stdin=source).out == expected


@pytest.mark.parametrize("options", [[], ["--tee", 3]])
def test_breakpoint_works_on_any_rank(launch, options):
    script = rank_script(
        launch, "if rank == 1:\n    secret = 6 * 7\n    breakpoint()\n    print('went on')"
    )
    terminal = Terminal(launch, LAUNCH, "-n", 2, "--stdin", 1, *options, script)
    terminal.wait_for("(Pdb) ").type("p secret\n").wait_for("42").wait_for("(Pdb) ", 2).type("c\n")
    assert "went on" in terminal.wait(0).text


def test_ranks_see_a_terminal_of_the_right_size(launch):
    script = rank_script(
        launch,
        """
        import tqdm
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
        for _ in tqdm.trange(3, disable=None):
            pass
        print("columns", os.get_terminal_size(1).columns, os.isatty(2))
        signal.sigwait([signal.SIGWINCH])
        print("columns", os.get_terminal_size(1).columns)
    """,
    )
    terminal = Terminal(launch, LAUNCH, "--label", script).wait_for("columns 76 True")
    terminal.resize(120)
    assert "columns 116" in terminal.wait(0).text
    assert "\r\x1b[36m[0] \x1b[0m100%" in terminal.text and "\r\r" not in terminal.text


def test_no_color(launch):
    assert (
        Terminal(launch, LAUNCH, "--label", "echo", "hi", env={"NO_COLOR": 1}).wait(0).text
        == "[0] hi\n"
    )


@pytest.mark.parametrize("ending", ["crash", signal.SIGTERM, signal.SIGKILL])
def test_the_terminal_is_restored(launch, ending):
    script = rank_script(
        launch,
        """
        import tty
        tty.setraw(0)
        print("raw now")
        wait_for_file("crash")
        os.abort()
    """,
    )
    # A shell without job control keeps the session alive, and restores nothing itself.
    shell = ["sh", "-c", '"$@" </dev/tty & echo $! >pid; wait; read _', "sh"]
    terminal = Terminal(launch, *shell, LAUNCH, script).wait_for("raw now")
    assert not terminal.settings()[3] & termios.ECHO
    if ending == "crash":
        (launch.folder / "crash").touch()
    else:
        os.kill(int((launch.folder / "pid").read_text()), ending)
    wait_until(lambda: launch.survivors() == [terminal.job.pid])
    assert terminal.settings()[3] & termios.ECHO
    terminal.type("\n").wait(0)
