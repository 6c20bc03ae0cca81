"""NVIDIA's real libcuda, which loads without a GPU, and the stub that its toolkit has."""

import json
import os
from pathlib import Path

import pytest
from harness import require
from machines import DRIVERS, NO_GPU_LISTS, column, plan, with_mounts

# Loading it as root makes device files, so it gets a /dev of its own, like a GPU machine's.
PRIVATE_DEV = """
    mkdir -p dev/shm; touch dev/null dev/urandom dev/nvidiactl
    for name in null urandom; do mount --bind /dev/$name dev/$name; done
    mount --rbind dev /dev; mount -t tmpfs none /dev/shm"""


@pytest.fixture
def real():
    """What to give a launch, so that it finds the library."""
    folder = Path(os.environ.get("LAUNCH_TEST_LIBCUDA", "/nowhere"))
    require((folder / "libcuda.so.1").exists(), "needs libcuda, which scripts/test --rigs installs")
    return {"env": {**NO_GPU_LISTS, "LD_LIBRARY_PATH": folder}, "prefix": with_mounts(PRIVATE_DEV)}


def test_it_is_asked_and_finds_no_gpu_which_is_no_error(launch, real):
    planned = plan(launch, "--nproc", 2, **real)
    assert column(planned, "gpus") == [[], []] and planned["warnings"] == []
    real["env"]["LD_DEBUG"] = "files"
    real["env"]["LD_DEBUG_OUTPUT"] = launch.folder / "loaded"
    job = launch.run("--nproc", 2, "/bin/echo", "ran", **real)
    assert (job.out, job.err) == ("ran\nran\n", "")
    logs = "".join(log.read_text() for log in launch.folder.glob("loaded.*"))
    assert f"calling init: {real['env']['LD_LIBRARY_PATH']}/libcuda.so.1" in logs


def test_a_job_that_needs_gpus_is_refused_in_one_line(launch, real):
    job = launch.run("--nproc", "gpu", "/bin/true", status=None, **real)
    assert job.status in (2, 125) and job.err.count("\n") == 1 and "GPUs" in job.err


def test_the_doctor_finds_that_torch_sees_no_gpu(launch, real):
    real["env"].update(CUDA_VISIBLE_DEVICES="0", LAUNCH_DOCTOR_TIMEOUT="5m")
    report = json.loads(launch.run("--doctor", "--json", status=1, **real).out)
    [failure] = [one for one in report["findings"] if one["result"] == "failure"]
    assert "torch cannot use its GPU: RuntimeError" in failure["finding"]


def test_torch_is_preloaded_beside_it(launch, real):
    real["env"]["LD_PRELOAD"] = real["env"]["LD_LIBRARY_PATH"] / "libcuda.so.1"
    job = launch.run("--dry-run", "--json", "--preload=torch", launch.write(""), **real)
    assert json.loads(job.out)["preload"] == {"modules": ["torch"], "notes": []}


def test_torch_is_preloaded_beside_the_stub(launch):
    env = {"LD_PRELOAD": DRIVERS / "libcuda.so.1", "STAND_IN_FAULT": "cuInit 34"}
    require(env["LD_PRELOAD"].exists(), "needs cuda.h at build time")
    job = launch.run("--dry-run", "--json", "--preload=torch", launch.write(""), env=env)
    assert json.loads(job.out)["preload"] == {"modules": ["torch"], "notes": []}
