"""With --standby, a restarted script finds what it would have found without."""

import os
import signal
import uuid
from multiprocessing import shared_memory

import pytest
from harness import process_state, wait_until
from keeping import STANDING_BY
from test_standby import BODY, PRELUDE, notices, restart, script, standing_by, start, stop

PLAIN = "this restart is a plain one: "

# Stands for h5py or safetensors, which open files in native code.
NATIVE_READER = """
    import ctypes
    def exists(path):
        return ctypes.CDLL(None).access(path.encode(), 0) == 0
"""


def found_after(launch, header, change):
    """What a restarted rank has in `found`, if `change` comes while the next one stands by."""
    job = start(launch, script(launch, f"{header}\nextra['found'] = found"))
    job.wait_for(STANDING_BY).wait_for("up {")
    change()
    [rank] = restart(launch, job)
    stop(job)
    return rank["found"]


@pytest.mark.parametrize(
    "header",
    [
        "found = os.stat('run/step').st_size == 3",
        "from os import lstat; found = lstat(path='run/step').st_size == 3",
        "found = os.access('run/new', os.R_OK)",
        "found = os.readlink('run/latest') == 'new'",
        "found = os.path.getmtime('run') > 1",
        "found = os.stat('step', dir_fd=os.open('run', os.O_RDONLY)).st_size == 3",
        "import pathlib; found = pathlib.Path('run/new').exists()",
        "import pathlib; found = bool(list(pathlib.Path('run').glob('new')))",
        "import glob; found = bool(glob.glob('run/new'))",
        "import pkgutil; found = pkgutil.get_data('run', 'step') == b'100'",
        "import pkgutil; found = len(list(pkgutil.iter_modules(['run']))) == 1",
        "try:\n    import resume; found = True\nexcept ImportError:\n    found = False",
        "try:\n    from run import resume; found = True\nexcept ImportError:\n    found = False",
        "import importlib.util; found = bool(importlib.util.find_spec('resume'))",
        "import sys; sys.path.append('site-packages'); import h5; found = h5.exists('run/new')",
        "from mine import found",
    ],
)
def test_opening_lines_never_give_a_stale_answer(launch, header):
    launch.write(NATIVE_READER, "site-packages/h5.py")
    lines = "import sys; sys.path.append('site-packages'); import h5; found = h5.exists('run/new')"
    launch.write(lines, "mine.py")
    launch.write("", "run/__init__.py")
    launch.write("0", "run/step")
    (link := launch.folder / "run/latest").symlink_to("old")
    os.utime(launch.folder / "run", (0, 0))

    def change():
        for name in "run/step", "run/new", "run/resume.py", "resume.py":
            launch.write("100", name)
        link.unlink()
        link.symlink_to("new")

    assert found_after(launch, header, change)


def test_a_module_that_a_library_writes_and_imports_is_no_change(launch):
    library = """
        import sys, tempfile
        sys.path.append(tempfile.mkdtemp())
        import colorsys
        open(sys.path[-1] + "/made.py", "w").close()
        sys.path_importer_cache.clear()
        import made
    """
    launch.write(library, "site-packages/library.py")
    header = "import sys; sys.path.append('site-packages'); import library"
    job = start(launch, script(launch, header)).wait_for(STANDING_BY)
    assert restart(launch, job)[0]["early"] and "has changed" not in stop(job).err


def test_a_folder_of_sys_path_that_appears_later_is_searched(launch):
    header = "import sys; sys.path.insert(0, 'made'); import json"
    late = "extra['found'] = bool(__import__('importlib.util').util.find_spec('late'))"
    body = BODY.replace("import signal as _signal", f"_signal = __import__('signal'); {late}")
    launch.write("", "started")
    job = start(launch, launch.write(f"{PRELUDE}{header}\n{body}")).wait_for(STANDING_BY)
    launch.write("", "made/late.py")
    [rank] = restart(launch, job)
    assert rank["early"] and rank["found"]
    stop(job)


@pytest.mark.parametrize(
    "lines",
    [
        "from multiprocessing import resource_tracker, shared_memory as s\n"
        "resource_tracker.register = lambda *_: None\n"
        "try:\n    memory = s.SharedMemory('{}'); found = memory.buf[0]\n"
        "except FileNotFoundError:\n    found = 0",
        "path = '/dev/shm/{}'; found = os.path.exists(path) and open(path, 'rb').read(1)[0]",
    ],
    ids=["attached", "read"],
)
@pytest.mark.parametrize("there_at_first", [False, True])
def test_shared_memory_is_read_at_the_restart(launch, lines, there_at_first):
    name = f"launch-test-{uuid.uuid4().hex}"
    made = [shared_memory.SharedMemory(name, True, 1)] if there_at_first else []
    if made:
        made[0].buf[0] = 1  # only the first write changes the file's time

    def change():
        if not made:
            made.append(shared_memory.SharedMemory(name, True, 1))
        made[0].buf[0] = 7

    try:
        assert found_after(launch, lines.format(name), change) == 7
    finally:
        for memory in made:
            memory.close()
            memory.unlink()


@pytest.mark.parametrize(
    "ending",
    [
        "try:\n    main()\nexcept Exception:\n    import traceback",
        "try:\n    main()\nfinally:\n    import gc",
        "try:\n    import json\n    main()\nexcept ImportError:\n    import gc",
        "if born:\n    import json\n    main()",
        "if born:\n    main()\nelse:\n    import json",
        "with open(__file__):\n    import json\n    main()",
    ],
)
def test_work_beside_an_import_waits_for_the_restart(launch, ending):
    launch.write("", "started")
    main = "def main():\n    extra['began'] = time.time_ns()\n    report()\n"
    source = PRELUDE + BODY.removesuffix("report()\n") + main + ending
    job = start(launch, launch.write(source)).wait_for(STANDING_BY)
    [rank] = restart(launch, job)
    assert rank["early"] and rank["began"] > int((launch.folder / "started").read_text())
    assert notices(stop(job)) == []


def test_the_functions_that_were_watched_are_the_real_ones_to_the_script(launch):
    header = """
        import pickle, shutil
        from os import stat
        found = stat in os.supports_fd and shutil.rmtree.avoids_symlink_attacks
        found = found and pickle.loads(pickle.dumps(stat)) == stat
        extra["found"] = found
    """
    job = start(launch, script(launch, header)).wait_for(STANDING_BY)
    [rank] = restart(launch, job)
    assert rank["early"] and rank["found"] and notices(stop(job)) == []


def test_an_alarm_that_the_opening_lines_set_outlasts_the_wait(launch):
    header = """
        import signal
        signal.signal(signal.SIGALRM, lambda *_: print("rang in", os.getpid()))
        signal.setitimer(signal.ITIMER_REAL, 3)
    """
    job = start(launch, script(launch, header)).wait_for(STANDING_BY)
    job.wait_for("rang in")
    # Only waiting shows that the alarm is not spent meanwhile.
    launch.start_command("sleep", 2).wait(0)
    [rank] = restart(launch, job)
    assert rank["early"]
    stop(job.wait_for(f"rang in {rank['pid']}"))


def test_a_library_does_not_empty_the_file_that_running_ranks_write(launch):
    launch.write("open('log', 'w').write('new')", "site-packages/library.py")
    header = "import sys; sys.path.append('site-packages'); import library"
    job = start(launch, script(launch, header)).wait_for("up {")
    launch.write("many steps", "log")
    job.wait_for(STANDING_BY)
    assert (launch.folder / "log").read_text() == "many steps"
    assert "an import changes a file" in notices(stop(job))[0]


@pytest.mark.parametrize(
    "lines",
    ['exec "$PYTHON_EXEC" job.py $(ls saves)', 'RANK=$(ls saves) exec "$PYTHON_EXEC" job.py'],
)
def test_a_wrapper_that_looks_for_the_newest_checkpoint_finds_it(launch, lines):
    script(launch)
    old = launch.write("", "saves/step-1")
    job = start(launch, launch.write(f"#!/bin/sh\n{lines}\n", "wrapper")).wait_for(STANDING_BY)
    old.rename(old.with_name("step-2"))
    [rank] = restart(launch, job)
    assert "step-2" in (*rank["argv"], rank["RANK"])
    assert notices(stop(job))[1].startswith(PLAIN + "the wrapper now gives Python other")


def test_ctrl_z_stops_them_too(launch):
    job = start(launch, "-n", 2, script(launch)).wait_for(STANDING_BY).wait_for("up {", 2)
    pids = standing_by(launch, job)
    job.signal(signal.SIGTSTP)
    wait_until(lambda: [process_state(pid) for pid in pids] == ["T", "T"])
    job.signal(signal.SIGCONT)
    wait_until(lambda: "T" not in map(process_state, pids))
    assert {rank["pid"] for rank in restart(launch, job, 2)} == set(pids)
    stop(job)


def test_a_restart_before_any_stand_by_says_so(launch):
    job = launch.run("--standby", "--max-restarts", 1, launch.write("exit(3)"), status=3)
    assert notices(job) == [PLAIN + "the next ranks had not been started yet"]


def test_a_restart_during_their_imports_says_so(launch):
    launch.write(
        "import os, time\n"
        "if os.sched_getscheduler(0) == os.SCHED_BATCH: os.mkdir('importing'); time.sleep(1000)",
        "site-packages/slow.py",
    )
    header = "import sys; sys.path.append('site-packages'); import slow"
    job = start(launch, script(launch, header))
    wait_until((launch.folder / "importing").exists)
    assert not restart(launch, job)[0]["early"]
    assert notices(stop(job))[0] == PLAIN + "the next ranks had not finished their imports"
