"""The ranklaunch package apart from a job: its import, its program, its heartbeat."""

import os
import shutil
import sys

from harness import LAUNCH, wait_until
from spawning import ENV, SOURCE, run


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
