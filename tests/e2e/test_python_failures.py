"""How a job's failure reaches the caller of ranklaunch.spawn."""

import json
import os

import pytest
from ranklaunch import LaunchError, ProcessRaisedException, _outcome
from spawning import run


@pytest.mark.parametrize(
    ("failure", "kind", "code", "name", "said"),
    [
        ("raise ValueError('bad batch')", "Raised", 1, None, "in work\n    raise ValueError("),
        ("sys.exit(42)", "Exited", 42, None, "process 2 terminated with exit code 42"),
        ("os.kill(os.getpid(), 9)", "Exited", -9, "SIGKILL", "terminated with signal SIGKILL"),
    ],
)
def test_a_ranks_failure_is_raised_in_the_parent(launch, failure, kind, code, name, said):
    top = f"""
        def work(i):
            if i != 2:
                idle(i)
            {failure}
    """
    main = f"""
        import pickle
        context = ranklaunch.spawn(work, nprocs=4, join=False, redirects=1, log_dir="logs")
        try:
            context.join()
        except ranklaunch.Process{kind}Exception as caught:
            error = pickle.loads(pickle.dumps(caught))
        assert error.error_pid == error.pid == context.pids()[2]
        assert not any(os.path.exists(f"/proc/{{pid}}") for pid in context.pids())
        print(json.dumps([error.error_index, error.exit_code, error.signal_name, str(error)]))
    """
    *fields, message = json.loads(run(launch, top, main).out)
    assert fields == [2, code, name] and said in message


def test_a_failure_that_the_parent_catches_is_reported_to_nobody_else(launch):
    main = """
        try:
            ranklaunch.spawn(work)
        except ranklaunch.ProcessRaisedException as error:
            assert "ValueError: true" in str(error)
    """
    env = {"GITHUB_ACTIONS": "true", "TORCHELASTIC_ERROR_FILE": launch.folder / "error.json"}
    job = run(launch, "def work(i): raise ValueError(os.getenv('GITHUB_ACTIONS'))", main, env=env)
    assert "::error" not in job.out + job.err and not (launch.folder / "error.json").exists()


def test_a_parent_that_ignores_sigchld_still_learns_of_a_failure(launch):
    main = """
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        print(ranklaunch.spawn(abs, nprocs=2))
        ranklaunch.spawn(sys.exit, nprocs=2)
    """
    job = run(launch, "", main, status=1)
    assert job.out == "[0, 1]\n" and "process 1 terminated with exit code 1" in job.err


def test_what_the_launcher_refuses_or_ends_is_a_launch_error(launch):
    main = """
        before = None
        for options in [{"max_restart_s": 1}, {"nprocs": 0}, {"timeout": 0.2}]:
            try:
                ranklaunch.spawn(idle, redirects=1, log_dir="logs", **options)
            except ranklaunch.LaunchError as error:
                print(error.exit_code, error.reason, error)
            before = before or os.listdir("/proc/self/fd")
        try:
            sys.exit(f"{ranklaunch.spawn(idle, join=False, bind='tight').pids()} started")
        except ranklaunch.LaunchError as error:
            assert "--bind" in str(error)
        assert os.listdir("/proc/self/fd") == before
    """
    slip, none, late = run(launch, "", main).out.splitlines()
    assert slip.startswith("2 None") and "did you mean --max-restarts" in slip
    assert none.startswith("2 None") and "nproc" in none
    assert late.startswith("124 timeout")


def test_a_rank_that_stops_beating_is_a_launch_error(launch):
    top = """
        def work(i):
            ranklaunch.heartbeat()
            time.sleep(999)
    """
    main = """
        try:
            ranklaunch.spawn(work, hang_timeout=0.3, startup_timeout="1h")
        except ranklaunch.LaunchError as error:
            print(error.exit_code, error.reason, error.rank)
    """
    # Without the beat, the allowance for start-up would still hold.
    assert run(launch, top, main).out == "124 hang 0\n"


def test_a_failure_before_any_rank_starts_has_its_cause(launch):
    main = """
        for options in [{"payload": {"a": "absent"}}, {"health_check": "exit 3"}]:
            try:
                ranklaunch.spawn(idle, **options)
            except ranklaunch.LaunchError as error:
                print(error.exit_code, error)
    """
    payload, health = run(launch, "", main).out.splitlines()
    assert payload.startswith("2 cannot read payload A from absent")
    assert health.startswith("125 the health check exited 3")


def test_another_nodes_rank_is_not_taken_for_ours_that_has_its_pid():
    # Containers of one image count their pids alike.
    ranks = [
        {"rank": 1, "host": "other-pod", "pid": 9, "status": 7, "signal": None},
        {"rank": 0, "host": os.uname().nodename, "pid": 9, "status": 1, "signal": None},
    ]

    def failure(reason):
        cause = {"reason": reason, "rank": 1, "message": "failed"}
        report = {"exit_code": 7, "root_cause": cause, "attempts": [{"ranks": ranks}]}
        return _outcome.failure(7, report, [9], {9: "lost a peer"})

    theirs, ours = failure("exit"), failure("suspect")
    assert (type(theirs), theirs.rank, theirs.exit_code) == (LaunchError, 1, 7)
    assert (type(ours), ours.exit_code) == (ProcessRaisedException, 1)
