"""Every run leaves a record, and the job never pays for it."""

import json
import os
import re
import signal
import subprocess
import sys

import disks
import multinode
import pytest
from harness import ROOT, wait_until
from multinode import QUICK_HEARTBEAT, kill_node, signal_node
from records import FAILS_ONCE, FILES, copy_run, entries, folders, runs, shown

disk, nodes = disks.disk, multinode.nodes  # fixtures

# Rank 0 fails whenever it is told to, and all end when they are told that.
OBEDIENT = [
    *("--linger", 0, "--max-restarts", 5, "sh", "-c"),
    "echo up; until [ -e done ]; do rm fail 2>/dev/null && exit 3; sleep 0.02; done",
]


def recorded(launch, event, count=1):
    """Waits until the one run's record has such entries, and returns its folder."""

    def found():
        return [one for one in folders(launch) if len(entries(one, event)) >= count]

    (folder,) = wait_until(found, event)
    return folder


def test_a_run_gets_a_private_folder_with_three_files(launch):
    job = launch.run("--name", "team/exp 1", *FAILS_ONCE, umask=0)
    (folder,) = folders(launch)
    assert re.fullmatch(r"\d{4}-\d\d-\d\d_\d{6}_team-exp-1_[0-9a-f]{8}", folder.name)
    assert {path.name for path in folder.iterdir()} == FILES
    assert not any(p.stat().st_mode & 0o077 for p in [launch.history, folder, *folder.iterdir()])

    events = entries(folder)
    assert {entry["version"] for entry in events} == {1}
    assert (events[0]["event"], events[-1]["event"]) == ("run_started", "run_ended")
    assert [entry["status"] for entry in entries(folder, "rank_ended")] == [3, 0]

    said = [line.removeprefix("launch: ") for line in job.err.splitlines()[1:]]
    logged = (folder / "launch.log").read_text().splitlines()
    assert [re.fullmatch(r"2\S+T\S+ info: (.*)", line)[1] for line in logged] == said[:3]
    assert re.search(r"restart 1 of 1 \(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\)$", said[0])
    assert said[1] == "succeeded after 1 restart: 1 failed exit" and "was lost" in said[2]
    assert said[3:] == [f"for the timeline: launch ctl show {folder.name[-8:]}"]

    report = json.loads((folder / "report.json").read_text())
    assert (report["name"], report["command"]) == ("team/exp 1", FAILS_ONCE[2:])
    first, second = report["attempts"]
    assert first["started_at"] < first["ended_at"] <= second["started_at"] < report["ended_at"]


def test_a_quick_success_leaves_none_and_a_failure_leaves_one(launch):
    launch.run("--report", "r.json", "true")
    if json.loads((launch.folder / "r.json").read_text())["time"]["total_seconds"] < 0.9:
        assert not (launch.folder / "state").exists()
    launch.run("false", status=1)
    assert runs(launch)[0]["state"] == "failed"


def test_the_place_can_be_chosen_or_declined(launch):
    job = launch.run("--history", "none", "--log-dir", "logs", *FAILS_ONCE)
    assert not list(launch.folder.rglob("events.jsonl")) and "ctl show" not in job.err
    assert launch.run("--history", "mine", *FAILS_ONCE).err.endswith(" --history mine\n")
    assert len(runs(launch, "--history", "mine")) == 1 and not runs(launch)
    launch.run(*FAILS_ONCE, env={"XDG_STATE_HOME": None, "HOME": launch.folder})
    assert len(runs(launch, "--history", ".local/state/launch")) == 1


def test_a_copy_lies_beside_the_logs_and_latest_leads_there(launch):
    for name in "first", "second":
        launch.run("--name", name, "--log-dir", "logs", "--tee", 3, *FAILS_ONCE)
    latest = launch.folder / "logs" / "latest"
    assert {path.name for path in latest.iterdir()} == FILES | {"attempt_0", "attempt_1"}
    assert shown(launch, "logs/latest")["name"] == shown(launch, "logs")["name"] == "second"
    assert entries(latest) == entries(launch.history / runs(launch)[0]["folder"])


@pytest.mark.parametrize("target", [None, "checkpoint_00000100"])
def test_a_file_or_link_of_the_users_named_latest_stays(launch, target):
    launch.write("mine", f"logs/{target or 'latest'}")
    if target:
        (launch.folder / "logs/latest").symlink_to(target)
    launch.run("--log-dir", "logs", *FAILS_ONCE)
    assert (launch.folder / "logs/latest").read_text() == "mine"


def test_it_holds_no_secret_even_if_a_rank_prints_it(launch):
    script = launch.write("""
        import os, sys
        raise SystemExit(f"refused: {os.environ['HF_TOKEN']} {sys.argv[1:]}")
    """)
    env = {"HF_TOKEN": 'SECRET"1234', "LAUNCH_TOKEN": "SECRET-2", "PET_ROLE": "r", "A": "SECRET-3"}
    options = ["--env", "B=SECRET-4", "--log-dir", "logs", "--max-restarts", 1]
    args = ["--api-key", "SECRET-5", "db.password=SECRET-6", "--max-tokens", "12345678"]
    launch.run(*options, script, *args, env=env, status=1)
    launch.run("ctl", "show", "--html", "page.html")
    (folder,) = folders(launch)
    kept = [place / name for place in (folder, launch.folder / "logs/latest") for name in FILES]
    assert not [
        path for path in [*kept, launch.folder / "page.html"] if "SECRET" in path.read_text()
    ]
    assert shown(launch)["command"][1:] == [re.sub("SECRET..", "(hidden)", word) for word in args]


def test_no_report_holds_a_secret(launch):
    launch.write("""
        import os, sys
        raise SystemExit(f"{os.environ['PGPASSWORD']} {sys.argv[1].split(':')[2].split('@')[0]}")
    """)
    reports = {"TORCHELASTIC_ERROR_FILE": "error.json", "GITHUB_STEP_SUMMARY": "summary.md"}
    env = {"PGPASSWORD": "SECRET<&>1", "GITHUB_ACTIONS": "true", **reports}
    options = ["--report", "report.json", "--junit", "junit.xml"]
    job = launch.run(*options, "job.py", "postgres://me:SECRET-2@db/x", env=env, status=1)
    files = [launch.folder / name for name in ("report.json", "junit.xml", *reports.values())]
    files += [folders(launch)[0] / name for name in FILES]
    for text in job.out, *(file.read_text() for file in files):
        assert "SECRET" not in text and "(hidden) (hidden)" in text


def test_a_password_in_the_endpoint_is_kept_nowhere(launch):
    options = ["--nnodes", 2, "--rdzv-backend", "etcd", "--report", "report.json"]
    endpoint = ["--rdzv-endpoint", "http://root:SECRET@127.0.0.1:1"]
    job = launch.run(*options, *endpoint, "true", env={"LAUNCH_DEBUG": 1}, status=2)
    files = [launch.folder / "report.json", *launch.history.glob("*/*")]
    assert not [file for file in files if "SECRET" in file.read_text()]
    assert '"endpoint":"http://root:(hidden)@' in job.err


def test_a_page_shows_the_values_of_arguments_only_if_asked(launch):
    script = launch.write("import sys; raise SystemExit(f'refused {sys.argv[1:3]}')")
    args = ["--login", "VALUE-one", "--lr=VALUE2", "-pVALUE3", "a=VALUE4"]
    launch.run("--rdzv-id", "VALUE5", script, *args, status=1)
    page = launch.folder / "page.html"
    launch.run("ctl", "show", "--html", page)
    assert "VALUE" not in page.read_text() and "refused" in page.read_text()
    assert f"--rdzv-id ... {script} --login ... --lr=... -p... ...<" in page.read_text()
    launch.run("ctl", "show", "--html", page, "--arguments")
    assert " ".join(args) in page.read_text()


def test_it_is_current_while_the_job_runs_and_readable_after_sigkill(launch):
    job = launch.start(*OBEDIENT).wait_for("up")
    (launch.folder / "fail").touch()
    folder = recorded(launch, "world_formed", 2)
    wait_until(lambda: (folder / "report.json").exists() and shown(launch)["attempts"])
    assert runs(launch)[0]["state"] == "running"
    assert "still running" in launch.run("ctl", "show").out
    kill_node(job)
    job.wait()
    wait_until(lambda: not launch.survivors())
    report = shown(launch)
    assert (report["state"], report["exit_code"]) == ("unfinished", None)
    assert report["attempts"][0]["exit_code"] == 3
    assert "launch is gone" in launch.run("ctl", "show").out


def test_the_keeper_records_the_death_of_the_process_that_the_user_started(launch):
    launch.start(*OBEDIENT).wait_for("up").signal(signal.SIGKILL).wait()
    wait_until(lambda: not launch.survivors())
    assert (runs(launch)[0]["exit_code"], runs(launch)[0]["headline"]) == (137, "launch was killed")


def test_a_record_that_is_removed_begins_again(launch):
    job = launch.start(*OBEDIENT)
    folder = recorded(launch, "pulse")
    folder.rename(launch.folder / "away")
    (launch.folder / "done").touch()
    job.wait(0)
    assert runs(launch)[0]["state"] == "succeeded"


def test_ctl_knows_a_running_job_by_its_name(launch):
    name = launch.env["E2E_TEST_MARK"]
    job = launch.start("--name", name, *OBEDIENT).wait_for("up")
    launch.run("ctl", "stop", name)
    job.wait(143)
    assert shown(launch, name)["state"] == "stopped"


def test_a_run_from_python_is_named_after_its_script(launch):
    script = """
        import ranklaunch
        def work(rank): raise ValueError
        if __name__ == "__main__": ranklaunch.spawn(work)
    """
    env = {"PYTHONPATH": ROOT / "lib" / "python", "LAUNCH_BINARY": ROOT / "build" / "launch"}
    launch.start_command(sys.executable, launch.write(script, "sweep.py"), env=env).wait(1)
    assert runs(launch)[0]["name"] == "sweep"


def test_a_home_that_cannot_be_written_costs_nothing(launch):
    job = launch.run(*FAILS_ONCE, env={"XDG_STATE_HOME": "/proc/state"})
    assert "/proc/state" not in job.err and "ctl show" not in job.err
    job = launch.run("--history", "/proc/state", *FAILS_ONCE)
    assert job.err.count("--history: cannot make /proc/state") == 1


def test_a_home_that_fills_and_empties_loses_nothing(launch):
    small = launch.folder / "state"
    small.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=64k", "x", small], check=False
    ).returncode:
        pytest.skip("this machine does not allow mounts")
    try:
        (small / "filler").write_bytes(bytes(64 << 10))
        job = launch.start("--history", launch.history, *OBEDIENT).wait_for("up")
        (launch.folder / "fail").touch()
        job.wait_for("up", 2).wait_for("No space left")
        (small / "filler").unlink()
        (launch.folder / "done").touch()
        job.wait(0)
        (folder,) = folders(launch)
        assert len(entries(folder, "run_started")) == 1
        assert [entry["exit_code"] for entry in entries(folder, "judged")] == [3, 0]
        assert "restart 1 of 5" in (folder / "launch.log").read_text()
    finally:
        subprocess.run(["umount", "--lazy", small], check=True)


@pytest.mark.parametrize("when", ["before the start", "later"])
def test_a_stalled_home_holds_up_no_restart_and_no_exit(launch, disk, when):
    launch.history = disk.content / "launch"
    if when == "before the start":
        disk.stall()
    job = launch.start(*OBEDIENT, env={"XDG_STATE_HOME": disk.path}).wait_for("up")
    if when == "later":
        folder = recorded(launch, "pulse")
        wait_until((folder / "report.json").exists)
        disk.stall()
    for attempt in 1, 2:
        (launch.folder / "fail").touch()
        job.wait_for("up", attempt + 1)
    (launch.folder / "done").touch()
    job.wait(0)


def test_old_runs_are_pruned_and_nothing_else(launch):
    launch.run(*FAILS_ONCE)
    (first,) = folders(launch)
    held = launch.start("--history", "elsewhere", *OBEDIENT)
    live = wait_until(lambda: [f for f in launch.folder.glob("elsewhere/2*") if entries(f)])[0]
    author = {key: entries(live)[0][key] for key in ("pid", "pid_start")}

    def old(day, ended=True, **first_entry):
        copy = copy_run(first, day, f"{day:08}", **first_entry)
        if not ended:
            lines = (copy / "events.jsonl").read_text().splitlines(keepends=True)
            (copy / "events.jsonl").write_text("".join(lines[:-1]))
        os.truncate(copy / "launch.log", 100 << 20)
        return copy

    fit = [old(20), old(19)]
    running, far, newer = old(9, False, **author), old(8, False, pid_space="far"), old(7, version=2)
    ended, killed, long_dead, annotated = (
        old(6),
        old(5, False),
        old(4, False, pid_space="far"),
        old(3),
    )
    os.utime(far / "events.jsonl", (0, os.stat(far).st_mtime - 86400))
    os.utime(long_dead / "events.jsonl", (0, 0))
    (annotated / "notes.txt").touch()
    foreign = launch.write("mine", "state/launch/checkpoints/events.jsonl")
    dated = launch.write("mine", "state/launch/2020-01-10_000000_bert_20200110/events.jsonl")
    for path in dated, dated.parent:
        os.utime(path, (0, 0))

    job = launch.start(*OBEDIENT)
    wait_until(lambda: not (annotated / "events.jsonl").exists(), "the pruning")
    (launch.folder / "done").touch()
    job.wait(0), held.wait(0)
    assert not any(folder.exists() for folder in (ended, killed, long_dead))
    assert all((folder / "events.jsonl").exists() for folder in [first, *fit, running, far, newer])
    assert (annotated / "notes.txt").exists() and foreign.exists() and dated.exists()


def test_many_jobs_share_one_home(launch):
    for job in [launch.start("--name", "sweep", *FAILS_ONCE) for _ in range(40)]:
        job.wait(0)
    listed = runs(launch)
    assert len({run["id"] for run in listed}) == 40
    assert {(run["state"], run["attempts"]) for run in listed} == {("succeeded", 2)}


def test_a_job_of_several_nodes_has_one_record_of_all_ranks(nodes):
    jobs = [nodes.static(rank, 3, "-n", 2, "--max-restarts", 1) for rank in range(3)]
    nodes.world(*jobs, size=6)
    nodes.end_rank(5, 7)
    nodes.world(*jobs, size=6)
    folder = recorded(nodes.launch, "pulse")
    nodes.finish(*jobs)
    assert folders(nodes.launch) == [folder]
    assert [len(attempt["ranks"]) for attempt in shown(nodes.launch)["attempts"]] == [6, 6]
    assert "last words of rank 5" in nodes.launch.run("ctl", "show").out
    assert ["succeeded after" in job.err for job in jobs] == [True, False, False]


def test_a_node_that_loses_the_first_records_that(nodes):
    first, second = (nodes.static(rank, 2, "--linger", 0) for rank in range(2))
    nodes.world(first, second)
    recorded(nodes.launch, "pulse")
    kill_node(first)
    second.wait(125), first.wait()
    wait_until(lambda: not nodes.launch.survivors())
    by_state = {run["state"]: run for run in runs(nodes.launch)}
    assert by_state.keys() == {"unfinished", "failed"} and "lost" in by_state["failed"]["headline"]


def test_a_failed_health_check_is_recorded_by_its_words_and_not_its_command(launch):
    launch.run("--health-check", "echo GPU 3 fell off; exit 7 # SECRET", "true", status=125)
    assert runs(launch)[0]["headline"].endswith(": GPU 3 fell off")
    assert not [path for path in folders(launch)[0].iterdir() if "SECRET" in path.read_text()]


@pytest.mark.parametrize("before", [190, 470])
def test_a_secret_stays_hidden_where_a_long_line_is_cut(launch, before):
    script = launch.write(f"import os; raise ValueError('x' * {before} + os.environ['A_TOKEN'])")
    env = {"A_TOKEN": "SECRET" + "0123456789" * 5}
    launch.run("--max-restarts", 1, script, "--sort-key", "run_ended", env=env, status=1)
    assert not [path for path in folders(launch)[0].iterdir() if "SECRET01" in path.read_text()]
    assert runs(launch)[0]["state"] == "failed"


def test_the_record_of_a_node_that_was_cut_off_does_not_pass_for_the_jobs(nodes):
    launch, conf = nodes.launch, f"{QUICK_HEARTBEAT},last_call_timeout=0.1"
    first = nodes.c10d("1:2", conf=conf)
    nodes.world(first)
    second = nodes.c10d("1:2", conf=conf)
    nodes.world(first, second)
    signal_node(second, signal.SIGSTOP)
    nodes.world(first)
    (launch.folder / "exit.0").write_text("0")
    first.wait(0)
    signal_node(second, signal.SIGCONT)
    second.wait(125)
    part, whole = runs(launch)
    assert (part["partial"], whole["partial"]) == (True, False)
    assert shown(launch)["id"] == shown(launch, "rank")["id"] == whole["id"]
    assert "failed 125*" in launch.run("ctl", "history").out
    assert "one node's view" in launch.run("ctl", "show", part["id"]).out


def test_a_missing_program_is_recorded_and_a_refused_command_line_is_not(launch):
    launch.run("--nproc", "many", "true", status=2)
    launch.run("--log-dir", "/proc/logs", "true", status=2)
    assert not folders(launch)
    job = launch.run("trian.py", status=127)
    assert job.err == f"launch: {runs(launch)[0]['headline']}\n"
    assert shown(launch, "trian")["exit_code"] == 127
    assert "trian.py" in (folders(launch)[0] / "launch.log").read_text()
    assert "failed with status 127" in launch.run("ctl", "show").out
