"""A job of ranklaunch.spawn ends with its parent, or when that says so."""

import os
import signal

import pytest
from harness import wait_until
from spawning import run, start


def test_the_job_dies_with_the_parent_even_if_a_fork_of_that_lives_on(launch):
    top = """
        def stubborn(i):
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            idle(i)
    """
    main = """
        context = ranklaunch.spawn(stubborn, nprocs=2, join=False, shutdown_timeout="1h")
        if os.fork() == 0:
            until("go")
            os._exit(0)
        print(*context.pids(), "pids", flush=True)
        context.join()
    """
    job = start(launch, top, main).wait_for("up\n", 2).wait_for("pids\n")
    pids = [word for word in job.out.split() if word.isdigit()]
    job.signal(signal.SIGKILL)
    wait_until(lambda: not any(os.path.exists(f"/proc/{pid}") for pid in pids))
    (launch.folder / "go").touch()
    job.wait()
    wait_until(lambda: not launch.survivors())


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_ctrl_c_stops_the_ranks_in_order(launch, send):
    top = """
        def work(i):
            stops = {signal.SIGINT, signal.SIGTERM}
            signal.pthread_sigmask(signal.SIG_BLOCK, stops)
            print("up", flush=True)
            signal.sigwait(stops)
            print("saving", flush=True)
            until("go")
            print("saved")
    """
    job = start(launch, top, "ranklaunch.spawn(work, nprocs=2)").wait_for("up\n", 2)
    send(job.pid, signal.SIGINT)
    job.wait_for("saving\n", 2)
    (launch.folder / "go").touch()
    assert job.wait().out.count("saved") == 2 and "KeyboardInterrupt" in job.err
    wait_until(lambda: not launch.survivors())


def test_at_exit_the_parent_waits_for_a_job_and_stops_a_daemon(launch):
    top = """
        def late(i):
            until("go")
            print("finished")
    """
    main = """
        ranklaunch.spawn(late, join=False)
        ranklaunch.spawn(idle, join=False, daemon=True)
        print("leaving", flush=True)
    """
    job = start(launch, top, main).wait_for("leaving")
    (launch.folder / "go").touch()
    assert "finished" in job.wait(0).out
    wait_until(lambda: not launch.survivors())


def test_terminate_and_kill(launch):
    main = """
        for method in ["terminate", "kill"]:
            context = ranklaunch.spawn(idle, join=False)
            context.pids()
            getattr(context, method)()
            try:
                context.join()
            except ranklaunch.LaunchError as error:
                print("ended", error.exit_code)
    """
    ends = [line for line in run(launch, "", main).out.splitlines() if line != "up"]
    assert ends == ["ended 143", "ended 137"]


def test_a_job_can_be_stopped_before_it_has_started(launch):
    main = """
        for _ in range(10):
            with ranklaunch.spawn(idle, nprocs=2, join=False):
                pass
            context = ranklaunch.spawn(idle, nprocs=2, join=False)
            context.kill()
            try:
                sys.exit(f"join gave {context.join()}")
            except ranklaunch.LaunchError:
                pass
    """
    run(launch, "", main)


def test_ctrl_c_at_any_line_of_a_start_leaves_no_child(launch):
    top = """
        import multiprocessing.resource_tracker, subprocess

        def work(i):
            until("never")

        def children():
            return open(f"/proc/self/task/{os.getpid()}/children").read().split()

        def interrupt_after(count):
            def trace(frame, event, _):
                nonlocal count
                if "ranklaunch" in frame.f_code.co_filename or frame.f_globals is vars(subprocess):
                    if event == "line" and children() != before and (count := count - 1) == 0:
                        signal.raise_signal(signal.SIGINT)
                    return trace
            sys.settrace(trace)
    """
    main = """
        multiprocessing.resource_tracker.ensure_running()
        before = children()
        for count in range(1, 50):
            interrupt_after(count)
            try:
                ranklaunch.spawn(work, nprocs=1)
            except KeyboardInterrupt:
                sys.settrace(None)
            assert children() == before, count
    """
    run(launch, top, main)
