"""The launcher's options, as keywords of ranklaunch.spawn."""

import json
import sys

from harness import free_port
from spawning import run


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


def test_results_and_exceptions_pass_through_a_wrapper_of_the_interpreter(launch):
    launch.write(f'#!/bin/sh\n"{sys.executable}" "$@" || exit\necho wrapped', "profile")
    main = """
        print(ranklaunch.spawn(max, [7], python="./profile"))
        ranklaunch.spawn(divmod, [0], python="./profile")
    """
    job = run(launch, "", main, status=1)
    assert job.out == "wrapped\n[7]\n" and "ranklaunch.ProcessRaisedException" in job.err


def test_false_turns_a_switch_off_and_is_refused_elsewhere(launch):
    launch.write('{"label": true}', "job.json")
    main = """
        ranklaunch.spawn(print, config="job.json", label=False, preload=False)
        for name in ["bind", "stdin", "lable"]:
            try:
                ranklaunch.spawn(print, **{name: False})
            except ranklaunch.LaunchError as error:
                print(error.exit_code, name in str(error))
    """
    assert run(launch, "", main).out == "0\n" + "2 True\n" * 3


def test_a_scheduler_has_no_say_unless_a_keyword_is_about_nodes(launch):
    ones = ["JOB_ID", "STEP_ID", "PROCID", "LOCALID", "STEP_NUM_NODES"]
    step = {
        "STEP_NUM_TASKS": 4,
        "STEP_TASKS_PER_NODE": 4,
        "NODEID": 0,
        "STEP_NODELIST": "localhost",
    }
    env = {f"SLURM_{name}": value for name, value in {**dict.fromkeys(ones, 1), **step}.items()}
    main = """
        print(ranklaunch.spawn(world, nprocs=2))
        print("now with a keyword", file=sys.stderr, flush=True)
        ranklaunch.spawn(world, nprocs=2, standalone=False)
    """
    job = run(launch, "def world(i): return os.environ['WORLD_SIZE']", main, env=env)
    assert job.out == "['2', '2']\n"
    assert job.err.startswith("now with a keyword") and "srun" in job.err


def test_each_sidecar_of_a_list_is_started(launch):
    top = """
        def work(i):
            import time
            while not (os.path.exists("first") and os.path.exists("second")):
                time.sleep(0.01)
            return "both"
    """
    main = 'print(ranklaunch.spawn(work, sidecar=["touch first", "touch second"]))'
    assert "['both']" in run(launch, top, main).out
