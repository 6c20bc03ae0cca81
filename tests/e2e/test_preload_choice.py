"""Which modules --preload finds to import."""

import sys

from keeping import WITH_RANKLAUNCH
from preloading import install, notes, preview, reporter


def test_installed_imports_at_the_top_are_found_through_the_users_modules(launch):
    for name in "first second third tried guarded conditional typed inner".split():
        install(launch, name)
    launch.write("import second\nfrom . import deep", "mine/__init__.py")
    launch.write("from third import preloaded\nopen('ran', 'w')", "mine/deep.py")
    script = launch.write("""
        import json, typing
        import first, mine
        try:
            import tried, absent
        except ImportError:
            pass
        if typing.TYPE_CHECKING:
            import typed
        if json.loads("0"):
            import conditional
        def later():
            import inner
        if __name__ == "__main__":
            import guarded
            open("ran", "w")
    """)
    expected = ["first", "second", "third", "tried", "guarded"]
    assert preview(launch, "--preload", script) == {"modules": expected, "notes": []}
    assert "first, second" in launch.run("--preload", "--dry-run", script).out
    assert not (launch.folder / "ran").exists()


def test_an_import_that_the_script_never_reaches_has_no_effect(launch):
    install(launch, "extra", "import os; os.environ['FAST'] = '1'")
    install(launch, "lib")
    script = launch.write("""
        import os
        try:
            import absent
            import extra
        except ImportError:
            pass
        import lib
        print(os.getenv("FAST"), lib.preloaded())
    """)
    assert launch.run("--preload", script).out == "None True\n"


def test_an_edit_to_the_users_module_is_picked_up_on_restart(launch):
    install(launch, "lib")
    launch.write("import lib\nVALUE = 'old'", "mine.py")
    script = launch.write("""
        import mine
        print(mine.VALUE, mine.lib.preloaded())
        if mine.VALUE == "old":
            open("mine.py", "w").write("import lib\\nfrom added import VALUE")
            open("added.py", "w").write("VALUE = 'new'")
            raise SystemExit(1)
    """)
    assert launch.run("--preload", "--max-restarts", 1, script).out == "old True\nnew True\n"


def test_named_modules_are_all_that_is_preloaded(launch):
    for name in ("one", "two", "unused", "below"):
        install(launch, name)
    launch.write("import below\nprint('mine runs')", "mine.py")
    job = launch.run("--preload=unused,two,mine,nowhere", reporter(launch, "one", "two", "below"))
    assert job.out == "['two', 'below']\n"
    assert notes(job) == [
        "each rank imports mine itself: it is your own, not an installed package",
        "there is no module named nowhere",
    ]


def test_a_package_never_runs_the_users_module_in_the_server(launch):
    install(launch, "host", "import plugin")
    install(launch, "curious", "import importlib.util; assert importlib.util.find_spec('plugin')")
    launch.write("open('runs', 'a').write('x')", "plugin.py")
    job = launch.run("--preload", reporter(launch, "curious", "host"))
    assert job.out == "['curious']\n"
    assert notes(job) == ["each rank imports host itself: it imports plugin, which is your own"]
    assert (launch.folder / "runs").read_text() == "x"


def test_the_interpreter_may_be_named(launch):
    install(launch, "lib")
    job = launch.run("--preload", sys.executable, reporter(launch, "lib"))
    assert job.out == "['lib']\n"


def test_ranklaunch_on_pythonpath_is_not_read_as_the_users_code(launch):
    path = f"{launch.env.get('PYTHONPATH', '')}:{WITH_RANKLAUNCH['PYTHONPATH']}".strip(":")
    script = launch.write("import ranklaunch, torch, sys; print(torch._dynamo.__name__)")
    job = launch.run("--preload", "--dry-run", script, env={"PYTHONPATH": path})
    assert "torch._dynamo" in job.out and "itself" not in job.out
