"""With --preload, an import still sees what the script did above it."""

import pytest
from preloading import install, notes

SETS = "changes os.environ first; give --env instead, or use --standby"
MOVES = "changes sys.path first; set PYTHONPATH instead, or use --standby"
CHANGES = {
    "os.environ['MODE'] = str('set')": f"job.py:2 {SETS}",
    "from os import environ as e; e.update(MODE='set')": f"job.py:2 {SETS}",
    "env = os.environ; env.setdefault('MODE', str('set'))": f"job.py:2 {SETS}",
    "import configure": f"configure.py:2 {SETS}",
    "from helpers import outer as prepare; prepare()": f"helpers.py:3 {SETS}",
    "sys.path.insert(0, os.path.abspath('vendor'))": f"job.py:2 {MOVES}",
    "sys.path = ['vendor', *sys.path]": f"job.py:2 {MOVES}",
}


def write_changers(launch):
    install(launch, "early")
    install(launch, "lib", "import os; MODE = os.environ.get('MODE')")
    launch.write("MODE = 'set'\npreloaded = bool", "vendor/lib.py")
    launch.write("import os\nif os.sep: os.environ['MODE'] = 'set'", "configure.py")
    launch.write(
        "import os\ndef inner():\n os.environ['MODE'] = 'set'\ndef outer(): inner()", "helpers.py"
    )


@pytest.mark.parametrize("option", ["--preload", "--preload=early,lib"])
@pytest.mark.parametrize("change", CHANGES)
def test_an_import_after_a_change_comes_after_it(launch, change, option):
    write_changers(launch)
    script = launch.write(f"""
        import os, sys, early
        {change}
        import lib
        print(lib.MODE, lib.preloaded(), early.preloaded())
    """)
    job = launch.run(option, script)
    assert job.out == "set False True\n"
    assert notes(job) == [f"each rank imports lib itself: {CHANGES[change]}"]


@pytest.mark.parametrize("option", ["--preload", "--preload=early,lib"])
@pytest.mark.parametrize(
    ("setting", "given", "mode"),
    [
        ("os.environ['MODE'] = 'set'", [], "set"),
        ("os.environ['MODE'] = 'set'", ["--env", "MODE=set"], "set"),
        ("os.environ['MODE'] = 'set'", ["--env", "MODE=given"], "set"),
        ("os.environ.setdefault('MODE', 'set')", [], "set"),
        ("os.environ.setdefault('MODE', 'set')", ["--env", "MODE=given"], "given"),
        ("sys.path.append('vendor')", [], None),
    ],
)
def test_a_literal_setting_holds_nothing_back(launch, option, setting, given, mode):
    for name in "early", "lib":
        install(launch, name, "import os; MODE = os.environ.get('MODE')")
    script = launch.write(f"""
        import os, sys, early
        assert early.MODE == os.getenv("MODE") and "vendor" not in sys.path
        {setting}
        import lib
        print(lib.MODE, lib.preloaded(), sys.path.count("vendor"))
    """)
    job = launch.run(option, *given, script)
    assert (job.out, notes(job)) == (f"{mode} True {int('vendor' in setting)}\n", [])


def test_a_literal_folder_that_hides_a_package_is_heeded(launch):
    write_changers(launch)
    script = launch.write("import sys; sys.path.insert(0, 'vendor'); import lib; print(lib.MODE)")
    assert launch.run("--preload", script).out == "set\n"


SET_UPS = {
    "early.configure('set')": "early",
    "from early import configure as c; c('set')": "early",
    "early.SETTINGS['mode'] = 'set'": "early",
    "early.SETTINGS.update(mode='set')": "early",
    "setattr(early, 'SETTINGS', {'mode': 'set'})": "early",
    "string.mode = 'set'": "string",
}


@pytest.mark.parametrize("set_up", SET_UPS)
def test_an_import_sees_a_setting_or_a_patch_made_above_it(launch, set_up):
    install(launch, "early", "SETTINGS = {}\ndef configure(mode): SETTINGS['mode'] = mode")
    read = "MODE = early.SETTINGS.get('mode', getattr(string, 'mode', None))"
    install(launch, "lib", f"import early, string; {read}")
    script = launch.write(f"""
        import string, warnings; warnings.simplefilter("ignore"); import early
        {set_up}
        import lib
        print(lib.MODE, early.preloaded())
    """)
    job = launch.run("--preload", script)
    assert job.out == "set True\n"
    assert notes(job) == [f"each rank imports lib itself: job.py:2 sets up {SET_UPS[set_up]} first"]


def test_a_change_that_is_defined_but_made_later_holds_nothing_back(launch):
    write_changers(launch)
    script = launch.write("""
        import helpers, lib
        helpers.outer()
        print(lib.MODE, lib.preloaded())
    """)
    assert launch.run("--preload", script).out == "None True\n"


@pytest.mark.parametrize(
    "change, what",
    [("os.environ['MODE'] = 'set'", "MODE"), ("sys.path.insert(0, 'vendor')", "sys.path")],
)
def test_a_change_that_reading_cannot_find_makes_the_rank_start_over(launch, change, what):
    write_changers(launch)
    install(launch, "sly", f"import os, sys\ndef prepare(): {change}")
    script = launch.write("""
        import os, sly
        ready = sly.prepare()
        import lib
        print(lib.MODE, lib.preloaded(), os.environ["RANK"], os.environ["PYTHONPATH"])
    """)
    job = launch.run("--preload", script)
    assert job.out == f"set False 0 {launch.env['PYTHONPATH']}\n"
    assert notes(job) == [
        f"{what} was changed before the import of lib; this rank starts over the plain way"
    ]


@pytest.mark.parametrize("answer, preloaded", [("None", True), ("find_spec(name, path)", False)])
def test_an_import_hook_sees_preloaded_modules(launch, answer, preloaded):
    hook = f"""
        import sys
        from importlib.machinery import PathFinder
        find_spec, seen = PathFinder.find_spec, []
        class Hook:
            def find_spec(self, name, path, target=None):
                seen.append(name)
                return {answer} if name == "lib.part" else None
        def start():
            sys.meta_path.insert(0, Hook())
    """
    install(launch, "hook", hook)
    install(launch, "lib/__init__.py", "from . import part")
    install(launch, "lib/part.py")
    script = launch.write(
        "import hook; _ = hook.start(); import lib; print(hook.seen, lib.preloaded())"
    )
    assert launch.run("--preload", script).out == f"['lib', 'lib.part'] {preloaded}\n"


def test_a_rank_that_cannot_start_over_fails_rather_than_go_on(launch):
    write_changers(launch)
    script = launch.write("""
        import os, socket
        def main():
            peers = socket.socket()
            os.environ["UNRELATED"] = os.environ["MODE"] = "set"
            import early
            print(early.preloaded())
            import lib
            print("went on")
        main()
    """)
    job = launch.run("--preload=early,lib", script, status=1)
    assert job.out == "True\n"
    assert notes(job)[0].startswith("MODE was changed before the import of lib, which is")
