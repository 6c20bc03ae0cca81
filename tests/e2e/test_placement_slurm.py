"""One launcher for each rank, under a real SLURM that does or does not bind its tasks."""

import os
import re

import pytest
from harness import LAUNCH, require
from machines import CPUS
from rigs import hosts as hosts_rig
from rigs import slurm as slurm_rig

SHOW = """
    import os
    names = ["LOCAL_RANK", "OMP_NUM_THREADS", "LAUNCH_DEVICE", "CUDA_VISIBLE_DEVICES"]
    print(*map(os.environ.get, names), *os.sched_getaffinity(0))
"""
# The default would leave tasks unbound, rather than give each a single CPU.
BOUND = [LAUNCH, "--bind", "core"]


class BindingSlurm(slurm_rig.Slurm):
    """Its node has this machine's real CPUs, since task/affinity binds to them."""

    def _configure(self):
        super()._configure()
        file = self.folder / "slurm.conf"
        text = file.read_text().replace("task/none", "task/affinity")
        file.write_text(re.sub(r"CPUs=\d+", f"CPUs={os.cpu_count()}", text))


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    reason = hosts_rig.obstacle() or slurm_rig.obstacle()
    require(not reason, reason)
    require(CPUS[:2] == [0, 1], "needs CPUs 0 and 1")
    folder = tmp_path_factory.mktemp("rig")
    with hosts_rig.Hosts(folder, 1) as hosts, BindingSlurm(folder, hosts) as slurm:
        yield slurm


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--cpu-bind=mask_cpu:3,3 --gres=gpu:2", ["0 1 0 0,1 0", "1 1 1 0,1 1"]),
        ("--cpu-bind=mask_cpu:2,1 --gpus-per-task=1", ["0 1 0 0 1", "1 1 0 1 0"]),
        ("--cpu-bind=mask_cpu:3 --gpus-per-task=1", ["0 1 0 0 0", "1 1 0 1 1"]),
        ("--cpu-bind=mask_cpu:3,1", ["0 2 None None 0 1", "1 1 None None 0"]),
    ],
)
def test_tasks_divide_only_what_slurm_left_them_to_share(rig, launch, options, expected):
    # CPUs 0 and 1 are two cores here, whatever they really are.
    env = {**rig.env, "HWLOC_SYNTHETIC": "core:2 pu:1"}
    srun = ["srun", "-n2", "--exclusive", *options.split(), *BOUND, launch.write(SHOW)]
    job = launch.start_command(*rig.hosts.switch.enter, *srun, env=env).wait(0)
    assert sorted(job.out.splitlines()) == expected


@pytest.mark.parametrize("options", [[], ["--cpu-bind=none"]])
def test_tasks_end_up_on_disjoint_cpus_with_or_without_slurms_binding(rig, launch, options):
    srun = ["srun", "-n2", *options, *BOUND, launch.write(SHOW)]
    env = {**rig.env, "HWLOC_SYNTHETIC": f"core:{os.cpu_count()} pu:1"}
    job = launch.start_command(*rig.hosts.switch.enter, *srun, env=env).wait(0)
    first, second = (set(line.split()[4:]) for line in job.out.splitlines())
    assert first and second and not first & second
