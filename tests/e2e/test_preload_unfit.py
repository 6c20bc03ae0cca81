"""--preload leaves to the ranks each import, or start-up, that they cannot share."""

import itertools
import os
import shlex
import subprocess
import sys

import pytest
from preloading import install, notes, preview, reporter

READERS = {
    "os.environ['RANK']": "reads RANK",
    "os.getenv('LOCAL_RANK', '0')": "reads LOCAL_RANK",
    "os.environb.get(b'RANK', b'0').decode()": "reads RANK",
    "os.environ.get('SEED')": "reads SEED",
    "os.environ.copy().get('RANK', '0')": "reads RANK",
    "''.join(f'{v}' for k, v in os.environ.items() if k.startswith('SEE'))": "reads SEED",
    "dict(os.environ)": "keeps a copy of os.environ",
    "sys.argv[1]": "reads sys.argv, which differs between ranks",
}


@pytest.mark.parametrize("read", READERS)
def test_a_module_that_reads_its_rank_is_left_out_but_not_its_dependencies(launch, read):
    install(launch, "before")
    install(launch, "after/__init__.py")
    install(launch, "after/part.py")
    install(launch, "lib", f"import os, sys, before\nSEEN = {read}\nimport after.part")
    script = launch.write("""
        import os, lib
        seen = lib.SEEN["RANK"] if isinstance(lib.SEEN, dict) else lib.SEEN
        print(os.environ["RANK"], seen, [m.preloaded() for m in (lib, lib.before, lib.after.part)])
    """)
    job = launch.run("--preload", "-n", 2, "--env", "SEED=${rank}", script, "${local_rank}")
    assert sorted(job.out.splitlines()) == [f"{r} {r} [False, True, True]" for r in (0, 1)]
    assert notes(job) == [f"each rank imports lib itself: it {READERS[read]}"]


def test_a_module_that_looks_for_the_master_in_a_copy_of_the_environment_is_left_out(launch):
    install(launch, "lib", "import os; PORT = os.environ.copy().get('MASTER_PORT', '29500')")
    script = launch.write("import os, lib; print(lib.PORT == os.environ['MASTER_PORT'])")
    job = launch.run("--preload", script)
    assert job.out == "True\n"
    assert notes(job) == ["each rank imports lib itself: it reads MASTER_PORT"]


def test_a_module_that_reads_its_gpus_is_left_out_only_if_each_rank_has_its_own(launch):
    install(launch, "lib", "import os; GPUS = os.environ['CUDA_VISIBLE_DEVICES']")
    script = launch.write("import lib; print(lib.GPUS, lib.preloaded())")
    launch.env["CUDA_VISIBLE_DEVICES"] = "2,3"
    assert launch.run("--preload", "-n", 2, script).out == "2,3 True\n" * 2
    job = launch.run("--preload", "-n", 2, "--gpus-per-rank", 1, script)
    assert sorted(job.out.splitlines()) == ["2 False", "3 False"]


def test_looking_through_the_environment_for_a_prefix_is_fine(launch):
    install(
        launch, "lib", "import os; OWN = {k: v for k, v in os.environ.items() if k[:2] == 'X_'}"
    )
    assert launch.run("--preload", reporter(launch, "lib")).out == "['lib']\n"


def test_one_unfit_dependency_does_not_spoil_the_others(launch):
    install(launch, "fit")
    install(launch, "logs", "FILE = open('/dev/null')")
    install(launch, "lib", "import fit, logs")
    job = launch.run("--preload", reporter(launch, "lib", "fit", "logs"))
    assert job.out == "['fit']\n"


def test_no_module_is_tried_more_than_twice_however_deep_the_unfit_one_lies(launch):
    chain = ["outer.part", "middle", "inner", "logs"]
    tell = "open('imports', 'a').write(__name__ + ' ')"
    install(launch, "fit", tell)
    install(launch, "outer/__init__.py", "import outer.part")
    for name, below in itertools.pairwise(chain):
        install(launch, name.replace(".", "/"), f"import fit, {below}; {tell}")
    install(launch, "logs", f"import os; RANK = os.environ['RANK']; {tell}")
    assert preview(launch, "--preload", "-n", 2, reporter(launch, chain[0]))["modules"] == ["fit"]
    tried = (launch.folder / "imports").read_text().split()
    assert max(map(tried.count, tried)) <= 2 and tried.count("logs") == 1


def test_a_variable_that_a_dependency_sets_after_an_unfit_import_is_not_missed(launch):
    install(launch, "logs", "import os; RANK = os.environ['RANK']")
    install(launch, "middle", "import os, logs; os.environ['MODE'] = 'fast'")
    install(launch, "outer", "import logs, middle")
    install(launch, "later")
    job = launch.run("--preload", reporter(launch, "outer", "later"))
    assert job.out == "[]\n"
    assert notes(job)[1:] == ["each rank imports later itself: middle sets MODE first"]


def test_a_note_names_the_part_that_is_left_out_of_a_preloaded_package(launch):
    install(launch, "lib/__init__.py")
    install(launch, "lib/part", "import os; PID = os.getpid()")
    job = launch.run("--preload", launch.write("import lib\nfrom lib import part"))
    assert notes(job) == ["each rank imports lib.part itself: lib.part keeps the process id"]


def test_watching_the_draws_of_one_module_does_not_affect_others(launch):
    source = """
        import importlib.util
        importlib.util.find_spec("rich.style")
        import rich.style
        from random import getrandbits
    """
    install(launch, "lib", source)
    script = launch.write("import lib, random; print(lib.getrandbits is random.getrandbits)")
    job = launch.run("--preload", script)
    assert (job.out, job.err) == ("True\n", "")


def test_fsspec_may_keep_the_pid_with_which_it_notices_a_fork(launch):
    install(launch, "lib", "import fsspec\nclass Bucket(fsspec.AbstractFileSystem): pass")
    job = launch.run("--preload", reporter(launch, "lib"))
    assert (job.out, job.err) == ("['lib']\n", "")


def test_a_library_may_give_sys_meta_path_a_new_list(launch):
    install(launch, "hooks", "import sys; sys.meta_path = [*sys.meta_path]")
    install(launch, "later")
    job = launch.run("--preload", reporter(launch, "hooks", "later"))
    assert (job.out, job.err) == ("['hooks', 'later']\n", "")


def test_a_note_names_the_module_that_sets_the_variable(launch):
    install(launch, "setter", "import os; os.environ['MODE'] = os.environ['RANK']")
    install(launch, "lib", "import setter")
    install(launch, "later")
    job = launch.run("--preload", reporter(launch, "lib", "later"))
    assert notes(job)[1] == "each rank imports later itself: setter sets MODE first"


def test_what_a_left_out_module_sets_reaches_its_dependencies(launch):
    install(launch, "before")
    for name in ("after", "later"):
        install(launch, name, "import os; assert os.environ['MODE']")
    source = "import os, before; os.environ['MODE'] = os.environ['RANK']; import after"
    install(launch, "lib", source)
    job = launch.run("--preload", reporter(launch, "lib", "later", "before", "after"))
    assert job.out == "['before']\n"
    assert notes(job)[1] == "each rank imports later, after itself: lib sets MODE first"


HAZARDS = {
    "threading.Thread(target=time.sleep, args=[999], daemon=True).start()": "starts a thread",
    "_thread.start_new_thread(time.sleep, (999,))": "starts native threads",
    "FILE = open('log', 'a')": "/log open",
    "PAIR = socket.socketpair()": "keeps a socket or pipe open",
    "MAP = mmap.mmap(-1, 4096)": "maps shared memory",
    "CHILD = subprocess.Popen(['sleep', '999'])": "starts a process",
    "os.system('sleep 999 &')": "starts a process",
    "FOLDER = tempfile.TemporaryDirectory()": "makes a temporary file",
    "PID = os.getpid()": "keeps the process id",
    "SCRATCH = f'/scratch/lib-{os.getpid()}'": "keeps the process id",
    "import pathlib; LOG = pathlib.Path('%d.log' % os.getpid())": "keeps the process id",
    "class Owner: PID = os.getpid()": "keeps the process id",
    "class Owner: NAME = f'lib-{os.getpid()}'": "keeps the process id",
    "STATE = {'owners': [os.getpid()]}": "keeps the process id",
    "def mine(pid=os.getpid()): return pid": "keeps the process id",
    "SEED = random.Random().random()": "draws random numbers",
    "KEY = os.getrandom(8)": "draws random bytes",
    "TOKEN = uuid.uuid4()": "draws random bytes",
    "random.seed(1)": "Python's generator",
    "import numpy; numpy.random.seed(1)": "numpy's generator",
    "import numpy; NOISE = numpy.random.rand()": "numpy's generator",
    "import numpy; RNG = numpy.random.default_rng()": "draws random bytes",
    "signal.signal(signal.SIGUSR1, print)": "sets a signal handler",
    "os.chdir('/')": "changes the working folder",
    "logging.basicConfig()": "configures the root logger",
    "in_server and 1 / 0": "raises ZeroDivisionError: division by zero",
    "in_server and sys.exit(3)": "raises SystemExit: 3",
    "in_server and os._exit(3)": "ends the process (status 3)",
    "in_server and os.kill(os.getpid(), 9)": "ends the process (signal 9)",
}

PRELUDE = """
import _thread, logging, mmap, os, random, signal, socket, subprocess, sys, tempfile, threading
import time, uuid
in_server = os.getsid(0) != os.getpid()
"""


@pytest.mark.parametrize("hazard", HAZARDS)
def test_an_import_that_is_unfit_to_fork_is_left_out(launch, hazard):
    install(launch, "first")
    install(launch, "last")
    install(launch, "lib", PRELUDE + hazard)
    job = launch.run("--preload", reporter(launch, "first", "lib", "last"))
    assert job.out == "['first', 'last']\n"
    (note,) = notes(job)
    assert note.startswith("each rank imports lib itself: ")
    assert HAZARDS[hazard] in note
    assert not list(launch.temp.iterdir())


def test_an_import_that_hangs_is_left_out(launch):
    install(launch, "lib", PRELUDE + "while in_server: time.sleep(1)")
    job = launch.run("--preload", reporter(launch, "lib"), env={"LAUNCH_PRELOAD_TIMEOUT": "0.2s"})
    assert job.out == "[]\n"
    assert notes(job) == [
        "each rank imports lib itself: it is still importing after 0.2s (LAUNCH_PRELOAD_TIMEOUT)"
    ]


def test_an_import_that_always_fails_is_reported_by_the_ranks(launch):
    install(launch, "lib", "raise ImportError('no luck')")
    job = launch.run("--preload", reporter(launch, "lib"), status=1)
    assert 'job.py", line 1, in <module>' in job.err
    assert notes(job) == ["each rank imports lib itself: it raises ImportError: no luck"]


def test_a_module_that_initialises_a_stand_in_for_the_cuda_driver_is_left_out(launch):
    driver = """
        static bool up;
        extern "C" int cuInit(unsigned) { up = true; return 0; }
        extern "C" int cuDeviceGetCount(int* count) { *count = 1; return up ? 0 : 3; }
    """
    library = launch.write("", "my drivers é/libcuda.so.1")
    compiler = [os.environ.get("CXX", "c++"), "-shared", "-fPIC", "-o", library]
    subprocess.run([*compiler, launch.write(driver, "driver.cpp")], check=True)
    install(launch, "loads", f"import ctypes; DRIVER = ctypes.CDLL('{library}')")
    install(launch, "uses", "import loads; loads.DRIVER.cuInit(0)")
    job = launch.run("--preload", reporter(launch, "loads", "uses"))
    assert job.out == "['loads']\n"
    assert notes(job) == ["each rank imports uses itself: it initialises CUDA"]


def test_a_dependency_is_not_loaded_without_what_its_package_sets_for_it(launch):
    install(launch, "native", "import os; MODE = os.environ.get('MODE')")
    install(launch, "framework", "import os; os.environ['MODE'] = 'set'; import native")
    install(launch, "lib", "import framework, os; os.environ['RANK']")
    job = launch.run("--preload", launch.write("import lib; print(lib.framework.native.MODE)"))
    assert (job.out, notes(job)) == ("set\n", ["each rank imports lib itself: it reads RANK"])


@pytest.mark.parametrize(
    "file, source, reason",
    [
        ("site-packages/sitecustomize.py", "import os; os.getenv('RANK')", "reads RANK"),
        ("site-packages/sitecustomize.py", "import os; ENV = dict(os.environ)", "keeps a copy"),
        ("select.py", "", "select.py hides a module"),
    ],
)
def test_a_start_up_that_cannot_be_shared_means_plain_starts(launch, file, source, reason):
    install(launch, "lib")
    launch.write(source, file)
    job = launch.run("--preload", reporter(launch, "lib"))
    assert job.out == "[]\n"
    (note,) = notes(job)
    assert note.startswith("ranks start the plain way: ")
    assert reason in note


WRAPPERS = {
    'exec {python} "$@"': None,
    'exec {python} -S "$@"': "ignores a sitecustomize",
    '{python} "$@"; exit $?': "runs Python as a child",
    'SEAT=$LOCAL_RANK exec {python} "$@"': "is a script that uses LOCAL_RANK",
    'case "$1" in -c) exit 1; esac; exec {python} "$@"': "the server died, 3 times in a row",
}


@pytest.mark.parametrize("line", WRAPPERS)
def test_a_script_in_the_interpreters_place(launch, line):
    install(launch, "lib")
    wrapper = launch.write(
        f"#!/bin/sh\nexport WRAPPED=1\n{line.format(python=shlex.quote(sys.executable))}", "py"
    )
    script = launch.write(
        "import os, lib; open('runs', 'a').write(f\"{os.environ['WRAPPED']} {lib.preloaded()}\")"
    )
    job = launch.run("--preload", "--python", wrapper, script)
    assert (launch.folder / "runs").read_text() == f"1 {WRAPPERS[line] is None}"
    assert WRAPPERS[line] in notes(job)[-1] if WRAPPERS[line] else not notes(job)
