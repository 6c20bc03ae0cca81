"""The server's life: it lasts for the job, comes back if it dies, and never outlives it."""

import glob
import os
import signal
import sys
from pathlib import Path

import pytest
from harness import process_state, require, wait_until
from preloading import facts, install, notes, reporter

LIBRARY = """
    import os
    SERVER = int(os.readlink("/proc/self"))
"""

# Each attempt names its server and fails when told to, but for the third, which succeeds.
ATTEMPTS = """
    import os, sys, time, lib
    attempt = os.environ["TORCHELASTIC_RESTART_COUNT"]
    print(f"attempt {attempt} {lib.preloaded()} {lib.SERVER}.")
    while attempt != "2" and not os.path.exists(f"fail{attempt}"):
        time.sleep(0.005)
    sys.exit(attempt != "2")
"""


def server_of(job, attempt):
    job.wait_for(".\n", attempt + 1)
    _, _, preloaded, pid = job.out.splitlines()[attempt].rstrip(".").split()
    assert preloaded == "True"
    return int(pid)


def start_attempts(launch):
    install(launch, "lib", LIBRARY)
    return launch.start("--preload", "--max-restarts", 2, launch.write(ATTEMPTS))


def finish(launch, job):
    (launch.folder / "fail0").touch()
    (launch.folder / "fail1").touch()
    return job.wait(0)


def test_restarts_fork_from_the_same_server_even_after_a_scheduler_has_signalled_it(launch):
    job = start_attempts(launch)
    server = server_of(job, 0)
    os.kill(server, signal.SIGUSR1)
    finish(launch, job)
    assert server_of(job, 1) == server_of(job, 2) == server
    assert notes(job) == []


@pytest.mark.parametrize(
    "blow, reason", [(signal.SIGKILL, "died"), (signal.SIGSTOP, "stopped answering")]
)
def test_a_lost_server_is_replaced(launch, blow, reason):
    job = start_attempts(launch)
    first = server_of(job, 0)
    os.kill(first, blow)
    wait_until(lambda: process_state(first) in (None, "T"))
    finish(launch, job)
    assert server_of(job, 1) == server_of(job, 2) != first
    assert notes(job) == [f"the server {reason}; starting another"]


def test_no_rank_runs_twice_when_forking_fails_half_way(launch):
    source = """
        import os
        def count():
            with open("forks", "a") as file:
                file.write("x")
            if os.path.getsize("forks") == 3:  # the ranks' parent, one rank, and now the next
                os._exit(1)
        os.register_at_fork(after_in_child=count)
    """
    install(launch, "lib", source)
    job = launch.run("--preload", "-n", 3, reporter(launch, "lib"))
    assert job.out == "[]\n" * 3
    assert notes(job) == ["ranks start the plain way: a forked rank could not be set up: it died"]


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.parametrize("moment", ["importing", "running", "dry run"])
def test_nothing_outlives_the_launcher(launch, blow, moment):
    wait = "import time; open('there', 'w').close(); time.sleep(999)"
    install(launch, "first")
    install(launch, "lib", "" if moment == "running" else wait)
    script = launch.write(f"import first, lib\n{wait}")
    job = launch.start("--preload", *["--dry-run"] * (moment == "dry run"), script)
    wait_until((launch.folder / "there").exists)
    assert job.signal(blow).wait().status in (-blow, 128 + blow)
    wait_until(lambda: not launch.survivors(), "the server to go")


def test_a_dry_run_ends_the_daemon_that_an_import_has_started(launch):
    source = "import subprocess; subprocess.Popen(['sleep', '999'], start_new_session=True)"
    install(launch, "lib", source)
    assert "starts a process" in launch.run("--preload", "--dry-run", reporter(launch, "lib")).out
    assert not launch.survivors()


def openmp_runtimes():
    """LLVM's, and Intel's where it is installed."""
    folders = ["/usr/lib/llvm-*/lib", f"{sys.prefix}/lib", f"{os.environ.get('CONDA_PREFIX')}/lib"]
    names = ["libomp.so", "libiomp5.so"]
    found = (path for f in folders for name in names for path in glob.glob(f"{f}/{name}"))
    return sorted(set(map(os.path.realpath, found)))


OPENMP = """
    import ctypes, os
    omp = ctypes.CDLL({runtime!r})
    omp.omp_get_max_threads(), omp.omp_get_num_procs()
    os.register_at_fork(after_in_child=omp.omp_get_max_threads)  # torch has the same effect

    def masks_of_threads():
        masks = []
        work = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(
            lambda _: masks.append(sorted(os.sched_getaffinity(0))))
        omp.GOMP_parallel(work, None, 2, 0)
        return masks
"""


@pytest.mark.parametrize(
    "runtime", ["libgomp.so.1", *openmp_runtimes()], ids=lambda p: Path(p).name
)
def test_openmp_keeps_to_the_ranks_cpus_and_to_a_workers(launch, runtime):
    cpus = sorted(os.sched_getaffinity(0))
    require(len(cpus) > 1, "needs two CPUs")
    install(launch, "lib", OPENMP.format(runtime=runtime))
    script = launch.write(f"""
        import json, os, lib
        rank, own = os.environ["RANK"], sorted(os.sched_getaffinity(0))
        if os.fork() == 0:
            lib.omp.omp_get_num_procs()  # as a DataLoader's worker does, before worker_init_fn
            inherited = sorted(os.sched_getaffinity(0))
            os.sched_setaffinity(0, {cpus})
            lib.masks_of_threads()
            later = sorted(os.sched_getaffinity(0))
            print(json.dumps({{"rank": rank + "w", "cpus": [inherited, later]}}))
            os._exit(0)
        os.wait()
        print(json.dumps({{"rank": rank, "cpus": [own, *lib.masks_of_threads()]}}))
        print("preloaded", lib.preloaded())
    """)
    options = ["-n", 2, "--bind", "core", "--threads", 1, script]
    forked = launch.run("--preload", *options)
    assert forked.out.count(f"preloaded {'libiomp' not in runtime}") == 2
    assert facts(forked) == facts(launch.run(*options))
    first, _, second, _ = (fact["cpus"] for fact in facts(forked))
    assert first == [first[0]] * 3 and second == [second[0]] * 3 and first != second


def test_a_module_that_has_run_a_parallel_region_is_left_out(launch):
    install(launch, "pool", OPENMP.format(runtime="libgomp.so.1"))
    install(launch, "lib", "import pool; pool.masks_of_threads()")
    script = launch.write(
        "import lib; print(len(lib.pool.masks_of_threads()), lib.pool.preloaded())"
    )
    job = launch.run("--preload", "--threads", 2, script)
    assert job.out == "2 True\n"
    assert "native threads" in notes(job)[0]
