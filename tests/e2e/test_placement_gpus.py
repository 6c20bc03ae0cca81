"""The code that loads GPU drivers, against stand-in libraries built on NVIDIA's headers."""

import signal

import pytest
from harness import require, wait_until
from machines import CPUS, NO_GPU_LISTS, column, driver_calls, drivers, plan, uuid, with_mounts

# NVML lists them in neither PCI order nor CUDA's, in which the H100 is first.
MIXED = [(0x83, "A100", 0), (0x81, "A100", 0), (0x82, "H100", 0)]
EIGHT = [(0x88 - index, "H100", 0) for index in range(8)]
# So that only the plan starts a driver.
UNWATCHED = ["--gpu-health", "none"]
SHOW = "echo $RANK $LOCAL_RANK ${LAUNCH_DEVICE-none} ${CUDA_VISIBLE_DEVICES-all}"


def seen(launch, env, *args):
    """For each rank: LOCAL_RANK, LAUNCH_DEVICE and CUDA_VISIBLE_DEVICES."""
    job = launch.run(*UNWATCHED, *args, launch.write(f"#!/bin/sh\n{SHOW}\n", "show"), env=env)
    assert all("ranks share" in line for line in job.err.splitlines())
    return [line.split(" ", 1)[1] for line in sorted(job.out.splitlines())]


def started(launch):
    return [function for _, function in driver_calls(launch)]


def test_by_default_ranks_see_every_gpu_and_cuda_is_never_started(launch):
    env = drivers(launch, *EIGHT[:2])
    assert seen(launch, env, "--nproc", 3) == ["0 0 all", "1 1 all", "2 none all"]
    assert seen(launch, env, "--nproc", "gpu") == ["0 0 all", "1 1 all"]
    assert started(launch) == ["nvmlInit_v2"] * 2


def test_no_driver_is_loaded_where_it_cannot_change_the_plan(launch):
    env = drivers(launch, *EIGHT, CUDA_VISIBLE_DEVICES="2,3")
    assert seen(launch, env, "--nproc", 2, "--bind", "none") == ["0 0 2,3", "1 1 2,3"]
    env["CUDA_VISIBLE_DEVICES"] = ""
    launch.run("--nproc", "gpu", "/bin/true", env=env, status=2)
    assert started(launch) == []


def test_the_launcher_itself_loads_no_driver(launch):
    script = launch.write("#!/bin/sh\necho $PPID; cat /proc/$PPID/maps\n", "show")
    job = launch.run("--gpus", 0, script, env=drivers(launch, *MIXED))
    calls = driver_calls(launch)
    assert {function for _, function in calls} == {"nvmlInit_v2", "cuInit"}
    assert not {job.pid, int(job.out.split()[0])} & {pid for pid, _ in calls}
    assert "libc" in job.out and "libcuda" not in job.out and "libnvidia" not in job.out


def test_an_inherited_list_is_the_universe(launch):
    for env in [drivers(launch, *EIGHT), NO_GPU_LISTS]:
        env = {**env, "CUDA_VISIBLE_DEVICES": "2,3"}
        assert seen(launch, env, "--nproc", "gpu") == ["0 0 2,3", "1 1 2,3"]
        assert seen(launch, env, "--nproc", 2, "--gpus-per-rank", 1) == ["0 0 2", "1 0 3"]
        assert seen(launch, env, "--nproc", 2, "--virtual-local-rank") == ["0 0 2", "0 0 3"]
        assert seen(launch, env, "--gpus", 1) == ["0 0 3"]


def test_a_list_given_by_env_is_narrowed_like_an_inherited_one(launch):
    args = ["--env", "CUDA_VISIBLE_DEVICES=6,4", "--nproc", "gpu", "--gpus-per-rank", 1]
    env = drivers(launch, *EIGHT, CUDA_VISIBLE_DEVICES="0")
    assert seen(launch, env, *args) == ["0 0 6", "1 0 4"]


def test_a_script_that_starts_a_worker_for_each_gpu_starts_8_and_not_64(launch):
    script = launch.write(
        "#!/bin/sh\nIFS=,; for gpu in $CUDA_VISIBLE_DEVICES; do echo $gpu & done; wait\n", "fan"
    )
    job = launch.run("--nproc", "gpu", "--gpus-per-rank", 1, script, env=drivers(launch, *EIGHT))
    assert sorted(job.out.split()) == list("01234567")


def test_positions_follow_cudas_order_and_are_uuids_where_that_is_not_the_buses(launch):
    def order(**variables):
        env = drivers(launch, *MIXED, (0x80, "H100", -1), **variables)
        return column(plan(launch, "--nproc", "gpu", "--gpus-per-rank", 1, env=env), "gpus")

    assert order() == [[uuid(0x82)], [uuid(0x81)], [uuid(0x83)]]
    assert started(launch) == ["nvmlInit_v2", "cuInit"]
    assert order(CUDA_DEVICE_ORDER="PCI_BUS_ID") == [["0"], ["1"], ["2"]]
    assert started(launch) == ["nvmlInit_v2"]
    env = drivers(launch, *MIXED, CUDA_VISIBLE_DEVICES="2,0")
    assert seen(launch, env, "--gpus", uuid(0x82)[:12]) == ["0 0 0"]


@pytest.mark.parametrize(("model", "calls", "order"), [("A100", 1, [1, 0]), ("H100", 2, [0, 1])])
def test_real_ranks_are_bound_near_their_gpu(launch, model, calls, order):
    require(len(CPUS) > 1, "needs two CPUs")
    two = CPUS[:2]
    mounts = "mount -t tmpfs none /sys/bus/pci/devices; cd /sys/bus/pci/devices\n"
    for bus, cpu in [(0x81, two[1]), (0x82, two[0])]:
        mounts += f"mkdir 0000:{bus:x}:00.0; echo {cpu} >0000:{bus:x}:00.0/local_cpulist\n"
    env = drivers(launch, (0x82, model, 0), (0x81, "A100", 0))
    env["HWLOC_SYNTHETIC"] = f"pack:2 [numa] core:1 pu:1(indexes={two[0]},{two[1]})"
    script = launch.write("import os; print(os.environ['RANK'], *os.sched_getaffinity(0))")
    prefix = ["taskset", "-c", f"{two[0]},{two[1]}", *with_mounts(mounts)]
    expected = [f"{rank} {two[position]}" for rank, position in enumerate(order)]
    job = launch.run(*UNWATCHED, "--nproc", 2, "--bind", "core", script, env=env, prefix=prefix)
    assert sorted(job.out.splitlines()) == expected
    assert len(started(launch)) == calls
    job = launch.run("--nproc", 2, "--numa-binding", "exclusive", script, env=env, prefix=prefix)
    assert sorted(job.out.splitlines()) == expected


def test_mig_instances(launch):
    env = drivers(launch, (0x81, "A100", 3), (0x82, "A100", 0))
    names = [f"MIG-{index}{uuid(0x81)[5:]}" for index in range(3)]
    isolated = seen(launch, env, "--nproc", "gpu", "--gpus-per-rank", 1)
    assert isolated == [f"{rank} 0 {name}" for rank, name in enumerate(names)]
    assert "--gpus-per-rank 1" in launch.run("--nproc", 2, "/bin/true", env=env).err


@pytest.mark.parametrize("status", [18, 9])
def test_cuda_is_asked_where_nvml_fails_or_is_absent(launch, status):
    env = drivers(launch, *MIXED, STAND_IN_FAULT=f"nvmlInit_v2 {status}")
    assert seen(launch, env, "--gpus", "0") == [f"0 0 {uuid(0x82)}"]
    assert seen(launch, env) == ["0 0 all"]


def test_gpu_ranks_that_share_one_cpu_are_told_how_to_get_more(launch):
    env = drivers(launch, *EIGHT, SLURM_JOB_ID=7)
    job = launch.run("--nproc", "gpu", "/bin/true", env=env, prefix=["taskset", "-c", CPUS[0]])
    assert "8 ranks share 1 CPU" in job.err and "--cpus-per-task" in job.err


def test_a_library_without_a_driver_means_no_gpus(launch):
    env = drivers(launch, STAND_IN_FAULT="nvmlInit_v2 9")
    assert plan(launch, "--nproc", "auto", env=env)["warnings"] == []
    assert "0 GPUs" in launch.run("--nproc", "gpu", "/bin/true", env=env, status=2).err


def test_a_driver_that_hangs_gets_a_time_limit_and_a_message(launch):
    env = drivers(launch, *EIGHT, STAND_IN_FAULT="nvmlInit_v2 hang", LAUNCH_GPU_TIMEOUT="0.2")
    message = "NVML did not answer in 200ms"
    job = launch.run("/bin/echo", "ran", env=env)
    assert job.out == "ran\n" and message in job.err
    job = launch.run("--nproc", "auto", "/bin/echo", env=env, status=125)
    assert job.out == "" and message in job.err and "CUDA_VISIBLE_DEVICES" in job.err
    job = launch.run("--nproc", "gpu", "/bin/echo", env={**env, "CUDA_VISIBLE_DEVICES": "4,5"})
    assert job.out == "\n\n" and message in job.err
    env["LAUNCH_GPU_TIMEOUT"] = "soon"
    assert "LAUNCH_GPU_TIMEOUT" in launch.run("/bin/true", env=env, status=2).err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_waiting_for_a_driver_can_be_interrupted(launch, number):
    env = drivers(launch, *EIGHT, STAND_IN_FAULT="nvmlInit_v2 hang", LAUNCH_GPU_TIMEOUT="1h")
    job = launch.start("/bin/echo", "ran", env=env)
    wait_until((launch.folder / "driver.log").exists)
    job.signal(number).wait()
    assert job.status in (128 + number, -number) and job.out == ""
    wait_until(lambda: not launch.survivors())


@pytest.mark.parametrize(("fault", "said"), [("crash", "CUDA crashed"), ("999", "unknown error")])
def test_gpus_are_not_picked_by_guesswork_when_cuda_fails(launch, fault, said):
    env = drivers(launch, *MIXED, STAND_IN_FAULT=f"cuInit {fault}")
    job = launch.run("--gpus", 0, "/bin/echo", env=env, status=125)
    assert said in job.err and job.out == ""


@pytest.mark.parametrize(
    ("args", "visible", "said"),
    [
        (["--nproc", 9, "--gpus-per-rank", 1], None, "9 GPUs for 9 ranks, but the job has 8"),
        (["--nproc", 3, "--virtual-local-rank"], "2,3", "3 GPUs for 3 ranks, but the job has 2"),
        (["--gpus", 2], "2,3", "among the 2 GPUs (CUDA_VISIBLE_DEVICES=2,3)"),
        (["--gpus", uuid(0x81)], "2,3", "matches 0"),
        (["--gpus", "1,1"], None, "twice"),
        (["--nproc", 2], "1,1", "twice"),
        (["--nproc", "gpu"], "", "0 GPUs (CUDA_VISIBLE_DEVICES=)"),
        (["--numa-binding", "node"], "", "needs a GPU for each rank"),
    ],
)
def test_bad_requests_start_nothing(launch, args, visible, said):
    env = drivers(launch, *EIGHT, CUDA_VISIBLE_DEVICES=visible)
    job = launch.run(*args, "/bin/echo", env=env, status=2)
    assert said in job.err and job.err.count("\n") == 1 and job.out == ""


def test_rocm_lists_are_narrowed(launch):
    env = {**NO_GPU_LISTS, "ROCR_VISIBLE_DEVICES": "4,5,6", "HIP_VISIBLE_DEVICES": "2,0"}
    show = "echo $RANK $ROCR_VISIBLE_DEVICES $HIP_VISIBLE_DEVICES"
    job = launch.run("--nproc", "gpu", "--gpus-per-rank", 1, "/bin/sh", "-c", show, env=env)
    assert sorted(job.out.splitlines()) == ["0 4,5,6 2", "1 4,5,6 0"]


def test_amd_gpus_are_found_in_sysfs(launch):
    nodes = "/sys/class/kfd/kfd/topology/nodes"
    prefix = with_mounts(f"""
        mkdir -p dev/dri; touch dev/null dev/kfd; mount --bind /dev/null dev/null
        mount --rbind dev /dev; mount -t tmpfs none /sys/class
        for n in 1 2; do
            mkdir -p {nodes}/$n; touch /dev/dri/renderD13$n
            printf "simd_count 4\\ndrm_render_minor 13$n\\n" >{nodes}/$n/properties
        done""")
    planned = plan(launch, "--nproc", "auto", "--gpus-per-rank", 1, prefix=prefix)
    assert [env["CUDA_VISIBLE_DEVICES"] for env in column(planned, "env")] == ["0", "1"]


def test_intel_gpus_are_counted(launch):
    env = drivers(launch, ZE_AFFINITY_MASK="0,2,5")
    for word in ["xpu", "auto"]:
        assert column(plan(launch, "--nproc", word, env=env), "rank") == [0, 1, 2]
    env["ZE_AFFINITY_MASK"] = None
    assert "no Intel GPU" in launch.run("--nproc", "xpu", "/bin/true", env=env, status=2).err
