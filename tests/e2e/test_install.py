"""What users install. The wheel and the .deb are those that scripts/package left in dist/."""

import re
import site
import sys
from pathlib import Path

from harness import EXAMPLE, LAUNCH, ROOT, free_port, require

SPAWNS = """
import ranklaunch
def double(index):
    return 2 * index
if __name__ == "__main__":
    print(ranklaunch.__file__, ranklaunch.spawn(double, nprocs=2))
"""


def package(pattern):
    found = sorted((ROOT / "dist").glob(pattern))
    require(found, "run scripts/package first")
    return found[-1]


def assert_licensed(prefix):
    assert "Redistribution" in (prefix / "share/doc/launch/licenses/hwloc.txt").read_text()


def assert_installed(launch, prefix):
    assert (prefix / "share/doc/launch/NOTICE").exists()
    assert (prefix / "share/man/man1/launch.1").exists()
    assert (prefix / "share/bash-completion/completions/launch").exists()
    assert (
        launch.start_command(prefix / "bin/launch", "-n", 2, "echo", "hi").wait(0).out == "hi\nhi\n"
    )


def test_the_gpu_tests_run_against_a_built_program_and_end_with_a_table(launch):
    command = [ROOT / "scripts" / "test", "--gpu", "-k", "discovery"]
    env = {"LAUNCH_TEST_GPU": "stand-in", "LAUNCH_TEST_BINARY": LAUNCH}
    job = launch.start_command(*command, env=env).wait(0)
    assert "for a bug report" in job.out and "discovery agrees with nvidia smi" in job.out


def test_the_wheel_trains_the_example_outside_the_checkout(launch):
    wheel = package("*-py3-none-manylinux*.whl")
    venv = launch.folder / "venv é"
    launch.start_command(sys.executable, "-m", "venv", "--without-pip", venv).wait(0)
    python, program = venv / "bin/python", venv / "bin/launch"
    launch.start_command(
        sys.executable, "-m", "pip", "--python", python, "install", "--no-index", wheel
    ).wait(0)
    assert_installed(launch, venv)
    assert_licensed(venv)
    assert program.read_bytes().startswith(b"\x7fELF")
    needed = re.findall(
        r"NEEDED +(\S+?)\.so", launch.start_command("objdump", "-p", program).wait(0).out
    )
    assert all(re.fullmatch(r"lib(c|m|dl|rt|pthread)|ld-linux.*", name) for name in needed), needed
    # With a token too: it runs its own copy of OpenSSL.
    node = [program, "--nnodes", 2, "--master-port", free_port(), "--no-python"]
    maps = ["sh", "-c", "cat /proc/$PPID/maps"]
    nodes = [
        launch.start_command(*node, "--node-rank", i, *maps, env={"LAUNCH_TOKEN": "secret"})
        for i in range(2)
    ]
    assert all("launch-openssl" in job.wait(0).out and "libssl" not in job.out for job in nodes)

    env = {"PYTHON_EXEC": None, "PATH": "/usr/bin:/bin"}
    spawned = launch.start_command(python, launch.write(SPAWNS), env=env).wait(0).out
    assert spawned.startswith(str(venv)) and spawned.endswith("[0, 2]\n")

    # PyTorch is borrowed rather than downloaded again.
    borrowed = [
        *site.getsitepackages(),
        *(entry for entry in sys.path if entry.endswith("-packages")),
    ]
    (next(venv.glob("lib/*/site-packages")) / "borrowed.pth").write_text("\n".join(borrowed))
    script = launch.write(EXAMPLE.read_text(), "train.py")
    assert (
        "done: 2 ranks"
        in launch.start_command(program, "-n", 2, script, "--steps", 20, env=env).wait(0).out
    )


def test_the_deb(launch):
    deb = package("*.deb")
    assert (
        launch.start_command("dpkg-deb", "-f", deb, "Depends")
        .wait(0)
        .out.startswith("libc6 (>= 2.")
    )
    launch.start_command("dpkg-deb", "-x", deb, "root").wait(0)
    assert_installed(launch, launch.folder / "root/usr")
    assert_licensed(launch.folder / "root/usr")
    assert (launch.folder / "root/usr/lib/python3/dist-packages/ranklaunch/py.typed").exists()


def test_cmake_install(launch):
    prefix = launch.folder / "prefix"
    launch.start_command("cmake", "--install", Path(LAUNCH).parent, "--prefix", prefix).wait(0)
    assert_installed(launch, prefix)


def test_a_missing_dependency_is_named_with_its_package(launch):
    job = launch.start_command(
        "cmake", "-S", ROOT, "-B", "build", "-G", "Ninja", "-DCMAKE_DISABLE_FIND_PACKAGE_CLI11=ON"
    ).wait(1)
    assert "libcli11-dev" in job.err
