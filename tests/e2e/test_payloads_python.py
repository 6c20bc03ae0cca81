"""The ranklaunch package: each test runs a parent script, as a user would."""

import json
import os
import shutil
import signal
import sys
import textwrap

import pytest
from harness import LAUNCH, ROOT, free_port, wait_until

SOURCE = ROOT / "lib" / "python"
ENV = {"PYTHONPATH": SOURCE, "LAUNCH_BINARY": LAUNCH}
HEADER = """
import json, multiprocessing, os, signal, sys, time
import ranklaunch

def until(path):
    while not os.path.exists(path):
        time.sleep(0.01)

def idle(i):
    print("up", flush=True)
    time.sleep(999)
"""


def write(launch, top, main, name="parent.py"):
    guarded = textwrap.indent(textwrap.dedent(main), "    ")
    source = f"{HEADER}{textwrap.dedent(top)}\nif __name__ == '__main__':\n{guarded}"
    return launch.write(source, name)


def start(launch, top, main, env=None, **options):
    script = write(launch, top, main)
    return launch.start_command(sys.executable, script, env={**ENV, **(env or {})}, **options)


def run(launch, top, main, status=0, **options):
    job = start(launch, top, main, **options).wait(status)
    wait_until(lambda: not launch.survivors())  # multiprocessing's tracker ends after the parent
    return job


def test_each_rank_is_called_with_its_index_and_its_result_comes_back(launch):
    top = """
        class Answer(list):
            pass

        def work(i, a, b):
            assert a is b[0] and __name__ == "__mp_main__"
            assert multiprocessing.parent_process().is_alive()
            if i > 0:
                return Answer([i, a, os.environ["LOCAL_WORLD_SIZE"], sys.argv, sys.path[-1]])
    """
    main = """
        sys.path.append("extra")
        sys.argv[:] = ["a $b"]
        shared = {"k": 1}
        results = ranklaunch.spawn(work, (shared, [shared]), 3)
        assert type(results[1]) is Answer
        print(json.dumps(results))
    """
    job = run(launch, top, main)
    assert json.loads(job.out) == [None, *([i, {"k": 1}, "3", ["a $b"], "extra"] for i in (1, 2))]
    assert job.err == ""


def test_all_ranks_run_before_any_has_read_its_arguments(launch):
    # A rank imports __main__ before it reads them, and here none gets past that until all are in.
    top = """
        import hashlib
        if __name__ == "__mp_main__":
            open(f"here{os.getpid()}", "w").close()
            until("go")

        def checksum(i, data):
            return hashlib.sha256(data).hexdigest()
    """
    main = """
        data = os.urandom(5_000_000)
        context = ranklaunch.start_processes(checksum, (data,), nprocs=6, join=False)
        for pid in context.pids():
            until(f"here{pid}")
        assert not context.join(0.01)
        open("go", "w").close()
        while not context.join(60):
            pass
        assert context.join() and context.results() == [checksum(0, data)] * 6
        print(len(set(context.pids())))
    """
    assert run(launch, top, main).out == "6\n"


@pytest.mark.parametrize("via", ["memfd", "file"])
def test_arrays_are_mapped_writable_and_the_same_after_a_restart(launch, via):
    top = """
        import numpy

        def work(i, arrays):
            big = arrays[0]
            total = big.sum()
            for line in open("/proc/self/smaps"):
                first, *rest = line.split()
                if not first.endswith(":"):
                    start, end = (int(edge, 16) for edge in first.split("-"))
                elif first == "Anonymous:" and start <= big.ctypes.data < end:
                    assert rest[0] == "0", "the array was copied"
            assert big.ctypes.data % 64 == 0 and not arrays[2].flags.writeable
            big += 1
            if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
                return "stale" if i else sys.exit(3)
            return (total, arrays) if i == 0 else None
    """
    main = f"""
        big = numpy.arange(1 << 20)
        arrays = [big, big.reshape(2, -1).T, numpy.frombuffer(bytes(8192)), big[::2]]
        options = dict(max_restarts=1, payload_via={via!r})
        (total, back), other = ranklaunch.spawn(work, [arrays], 2, **options)
        assert total == big.sum() and other is None and (back[0] == big + 1).all()
        assert all((a == b).all() for a, b in zip(arrays[1:], back[1:]))
    """
    run(launch, top, main)
    assert not list(launch.temp.glob("tmp*"))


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
        assert error.error_pid == context.pids()[2]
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


@pytest.mark.parametrize("preload", [False, True])
def test_hundreds_of_shared_descriptors(launch, preload):
    top = "def work(i, ends): return len([end.send(i) for end in ends])"
    main = f"""
        near, far = zip(*(multiprocessing.Pipe() for _ in range(300)))
        assert ranklaunch.spawn(work, [far], preload={preload}) == [300]
        assert [end.recv() for end in near] == [0] * 300
    """
    assert run(launch, top, main).err == ""


def test_keywords_are_the_launchers_options(launch):
    top = """
        def work(i):
            print("hello")
            names = ["A", "OMP_NUM_THREADS", "LOCAL_RANK", "CUDA_VISIBLE_DEVICES"]
            notes = str(ranklaunch.payload("notes"), "utf-8")
            return [i, *map(os.environ.get, names), notes, sys.stdin.read()]
    """
    main = """
        import pathlib
        pathlib.Path("notes").write_text("text")
        print(json.dumps(ranklaunch.spawn(
            work, nprocs="gpu", gpus=[2, 0], virtual_local_rank=True, threads=3, label=False,
            env={"A": "x=${rank}"}, payload={"notes": pathlib.Path("notes")}, tee={1: 1}, stdin=1,
            timeout=None, report="report.json", log_dir="logs",
        )))
    """
    with launch.write("typed", "input").open() as stdin:
        job = run(launch, top, main, env={"CUDA_VISIBLE_DEVICES": "5,6,7"}, stdin=stdin)
    *printed, results = job.out.splitlines()
    assert sorted(printed) == ["[default1]:hello", "hello"]
    assert json.loads(results) == [
        [0, "x=0", "3", "0", "7", "text", ""],
        [1, "x=1", "3", "0", "5", "text", "typed"],
    ]
    assert json.loads((launch.folder / "report.json").read_text())["exit_code"] == 0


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


def test_what_multiprocessing_shares_stays_shared(launch):
    top = """
        def work(i, queue, lock, count, barrier, pipe, table, block):
            barrier.wait()
            with lock:
                count.value += 1
                pipe.send(i)
            queue.put(i)
            table[i] = multiprocessing.current_process().daemon
            block.buf[i] = 7
    """
    main = """
        from multiprocessing.shared_memory import SharedMemory
        mp = multiprocessing.get_context("spawn")
        queue, count, (near, far) = mp.Queue(), mp.RawValue("i"), mp.Pipe()
        block = SharedMemory(create=True, size=2)
        with mp.Manager() as manager:
            table = manager.dict()
            # Nothing else holds the lock or the barrier.
            context = ranklaunch.spawn(
                work, (queue, mp.Lock(), count, mp.Barrier(2), far, table, block), 2, False, True
            )
            context.join()
            assert dict(table) == {0: True, 1: True}
        assert {queue.get(), queue.get()} == {near.recv(), near.recv()} == {0, 1}
        assert count.value == 2 and bytes(block.buf[:2]) == b"\\7\\7"
        block.close()
        block.unlink()
    """
    assert run(launch, top, main).err == ""


def test_what_cannot_reach_a_rank_is_refused_by_name(launch):
    main = """
        import threading
        forked = multiprocessing.get_context("fork").Queue()
        for fn, *args in [(idle, 1, {"q": forked}), (idle, threading.Lock()), (lambda i: 0,)]:
            try:
                ranklaunch.spawn(fn, args)
            except TypeError as error:
                print(error)
    """
    forked, local, function = run(launch, "", main).out.splitlines()
    assert forked.startswith("args[1] (dict)") and "get_context('spawn')" in forked
    assert local.startswith("args[0] (lock)") and function.startswith("fn (function)")


def test_a_result_that_cannot_be_sent_does_not_fail_the_job(launch):
    job = run(launch, "def work(i): return lambda: i", "print(ranklaunch.spawn(work))")
    assert job.out == "[None]\n" and "result of rank 0 is given as None" in job.err


def test_main_is_imported_as_multiprocessing_does_it(launch):
    top = "def work(i): return [__spec__.name, __debug__]"
    write(launch, top, "print(ranklaunch.spawn(work))", "pkg/train.py")
    job = launch.start_command(sys.executable, "-O", "-m", "pkg.train", env=ENV).wait(0)
    assert job.out == "[['pkg.train', False]]\n"

    unguarded = launch.write("import ranklaunch; ranklaunch.spawn(print)")
    job = launch.start_command(sys.executable, unguarded, env=ENV).wait(1)
    assert "ProcessRaisedException" in job.err and "if __name__ == '__main__'" in job.err

    typed = "import ranklaunch as r\ndef f(i): pass\nprint(r.spawn(abs, (), 2)); r.spawn(f)"
    job = launch.start_command(sys.executable, "-c", typed, env=ENV).wait(1)
    assert job.out == "[0, 1]\n" and "move it to a module" in job.err
    wait_until(lambda: not launch.survivors())


def test_start_methods(launch):
    main = """
        for method in ["forkserver", "fork", "thread"]:
            print(ranklaunch.start_processes(abs, start_method=method))
    """
    job = run(launch, "", main, status=1)
    assert job.out == "[0]\n[0]\n"
    assert job.err.count("RuntimeWarning") == 1 and "ValueError: start_method is" in job.err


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


@pytest.mark.parametrize("preload", [False, True])
def test_scripts_written_for_torch_multiprocessing_train(launch, preload):
    top = """
        loaded = "libtorch" in open("/proc/self/maps").read()
        import torch
        import torch.distributed as dist

        def work(i, tensor, ports):
            def reduce(**where):
                dist.init_process_group("gloo", **where)
                total = torch.tensor([i + 1])
                dist.all_reduce(total)
                dist.barrier()
                dist.destroy_process_group()
                tensor[i] += total[0]
                return os.environ["TORCHELASTIC_USE_AGENT_STORE"]

            served = [reduce()]
            served.append(reduce(init_method=f"tcp://127.0.0.1:{ports[0]}", rank=i, world_size=2))
            os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(ports[1]))
            return [*served, reduce(rank=i, world_size=2)], tensor[i].clone(), loaded
    """
    main = f"""
        tensor = torch.zeros(2).share_memory_()
        ports = {[free_port(), free_port()]}
        results = ranklaunch.spawn(work, (tensor, ports), 2, preload={preload})
        assert results == [(["True", "False", "False"], torch.tensor(9.0), {preload})] * 2
        assert tensor.tolist() == [9, 9]
        torch.multiprocessing.set_sharing_strategy("file_system")
        ranklaunch.spawn(work, (torch.ones(1),))
    """
    job = run(launch, top, main, status=1, env={"GLOO_SOCKET_IFNAME": "lo"})
    assert "args[0] (Tensor) cannot be sent" in job.err and "'file_system'" in job.err


def test_a_world_that_the_parent_names_reaches_the_ranks(launch):
    top = "def work(i): return [os.environ[name] for name in ['MASTER_PORT', 'WORLD_SIZE', 'RANK']]"
    main = """
        os.environ.update(MASTER_PORT="1", WORLD_SIZE="16", PET_NNODES="8")
        assert ranklaunch.spawn(work, nprocs=2) == [["1", "16", "0"], ["1", "16", "1"]]
        (own,) = ranklaunch.spawn(work, nnodes=1)
        assert own[0] != "1" and own[1] == "1"
    """
    run(launch, top, main)


def test_preload_imports_what_the_parent_has_once(launch):
    top = """
        loaded = "_multiarray" in open("/proc/self/maps").read()
        import numpy

        def work(i, array, queue):
            queue.put(i)
            return loaded, array.sum(), numpy.random.random()
    """
    main = """
        queue = multiprocessing.get_context("spawn").SimpleQueue()
        a, b = ranklaunch.spawn(work, (numpy.ones(9999), queue), 2, preload=True)
        assert a[:2] == b[:2] == (True, 9999) and a[2] != b[2]
        assert {queue.get(), queue.get()} == {0, 1}
        assert not ranklaunch.spawn(work, (numpy.ones(1), queue))[0][0]
    """
    assert run(launch, top, main).err == ""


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


def test_two_parents_form_one_job(launch):
    top = "def work(i): return [i, os.environ['RANK'], os.environ['WORLD_SIZE']]"
    main = f"""
        where = dict(nnodes=2, master_addr="127.0.0.1", master_port={free_port()})
        nodes = [ranklaunch.spawn(work, (), 2, False, node_rank=n, **where) for n in (0, 1)]
        print(json.dumps([node.results() for node in nodes]))
    """
    assert json.loads(run(launch, top, main).out) == [
        [[0, "0", "4"], [1, "1", "4"]],
        [[0, "2", "4"], [1, "3", "4"]],
    ]


def test_the_binary_is_found_in_the_installation_and_then_on_path(launch):
    site = launch.folder / "prefix/lib/python3/site-packages"
    shutil.copytree(SOURCE / "ranklaunch", site / "ranklaunch")
    # Found through sys.path alone, by an interpreter with no launch beside it.
    python = launch.folder / "python"
    python.symlink_to(os.path.realpath(sys.executable))
    code = f"import sys; sys.path.append('{site}'); import ranklaunch as r; print(r.spawn(abs))"

    def attempt(path, status):
        return launch.start_command(python, "-c", code, env={"PATH": path}).wait(status)

    assert "cannot find the launch program" in attempt("/absent", 1).err
    assert attempt(os.path.dirname(LAUNCH), 0).out == "[0]\n"
    launch.write(f'#!/bin/sh\necho own; exec "{LAUNCH}" "$@"\n', "prefix/bin/launch")
    assert attempt(os.path.dirname(LAUNCH), 0).out == "own\n[0]\n"
    wait_until(lambda: not launch.survivors())


def test_importing_loads_nothing_heavy(launch):
    code = (
        "import os, sys, time; before = set(sys.modules); from ranklaunch import spawn, heartbeat; "
        "print(*{name for name in set(sys.modules) - before if 'ranklaunch' not in name})"
    )
    assert (
        launch.start_command(sys.executable, "-S", "-c", code, env=ENV).wait(0).out
        == "__future__\n"
    )


def test_heartbeat_touches_the_file_named_at_the_time_of_the_call(launch):
    main = """
        from ranklaunch import _inside
        _inside.monotonic = lambda: now

        def beats():
            os.utime("beat", (1, 1))
            ranklaunch.heartbeat()
            return os.stat("beat").st_mtime > 1

        now = 100
        open("beat", "w").close()
        assert not beats()
        os.environ["LAUNCH_HEARTBEAT"] = "beat"
        if os.fork() == 0:
            os._exit(beats())
        assert os.waitstatus_to_exitcode(os.wait()[1]) == True
        now += 0.06
        assert beats() and not beats()
        now += 0.06
        os.environ["LAUNCH_HEARTBEAT"] = "absent/beat"
        assert not beats()
    """
    run(launch, "", main)
