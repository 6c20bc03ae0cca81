"""CPUs and threads, seen from inside real ranks."""

import json
import os
from pathlib import Path

import pytest
from cgroups import cgroup, entering
from harness import require
from machines import BUILD, CPUS, column, forbidding, plan, with_mounts

pytestmark = pytest.mark.usefixtures("either_machine")

SHOW = """
    import json, os
    print(json.dumps({"cpus": sorted(os.sched_getaffinity(0)), **os.environ}))
"""


def core_of(cpu):
    return Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text()


@pytest.fixture
def two():
    """Two CPUs of different cores."""
    cpus = sorted({core_of(cpu): cpu for cpu in reversed(CPUS)}.values())[:2]
    require(len(cpus) == 2, "needs two cores")
    return cpus


def within(cpus):
    return ["taskset", "--cpu-list", ",".join(map(str, cpus))]


def seen(launch, *args, **options):
    job = launch.run(*args, launch.write(SHOW), **options)
    assert job.err == ""
    return sorted(map(json.loads, job.out.splitlines()), key=lambda rank: int(rank["RANK"]))


def of(ranks, key):
    return [rank.get(key) for rank in ranks]


@pytest.mark.parametrize("bind", ["auto", "none", "core", "l3", "numa", "socket"])
def test_ranks_get_the_masks_and_threads_that_the_dry_run_shows(launch, two, bind):
    args = ["--nproc", 2, "--bind", bind]
    planned = plan(launch, *args, prefix=within(two))
    ranks = seen(launch, *args, prefix=within(two))
    assert of(ranks, "cpus") == [cpus or two for cpus in column(planned, "cpus")]
    assert of(ranks, "OMP_NUM_THREADS") == of(ranks, "RAYON_NUM_THREADS") == ["1", "1"]
    if bind == "auto":  # which never confines a rank to a single CPU
        assert of(ranks, "cpus") == [two, two]
    if bind == "core":
        assert sorted(of(ranks, "cpus")) == [[cpu] for cpu in two]
    added = {name for name in ranks[0] if name not in launch.env}
    assert not [name for name in added if name.startswith(("HWLOC", "OMP_P", "KMP", "GOMP"))]


def test_two_dry_runs_print_the_same_and_make_no_file(launch):
    script = launch.write("pass")
    args = ["--dry-run", "--json", "-n", 2, "--log-dir", "logs", "--hang-timeout", 9, script]
    assert launch.run(*args).out == launch.run(*args).out
    assert not (launch.folder / "logs").exists()


def test_one_rank_has_the_whole_mask_and_too_many_are_unbound(launch, two):
    (alone,) = seen(launch, prefix=within(two))
    assert (alone["cpus"], alone["OMP_NUM_THREADS"]) == (two, "2")
    assert of(seen(launch, "--nproc", 3, prefix=within(two)), "cpus") == [two] * 3
    assert of(seen(launch, "--nproc", "cpu", prefix=within(two[1:])), "cpus") == [two[1:]]


def test_hardware_threads_of_one_core_are_one_core(launch, two):
    smt = {"HWLOC_SYNTHETIC": f"pack:1 core:1 pu:2(indexes={two[0]},{two[1]})"}
    assert of(seen(launch, env=smt, prefix=within(two)), "OMP_NUM_THREADS") == ["1"]
    assert of(seen(launch, "--nproc", 2, env=smt, prefix=within(two)), "cpus") == [two, two]


def test_hwloc_is_loaded_only_where_it_can_change_the_plan(launch, two):
    def loads(*args):
        env = {"LAUNCH_DEBUG": 1, "HWLOC_SYNTHETIC": f"core:{max(two) + 1} pu:1"}
        return "hwloc" in launch.run(*args, "/bin/true", env=env, prefix=within(two)).err

    assert loads("--nproc", 2)
    assert not loads("--nproc", 8)
    assert not loads("--nproc", 2, "--bind", "none", "--threads", 1)


def test_the_users_thread_variables_win(launch):
    (rank,) = seen(launch, "--env", "OMP_NUM_THREADS=5", env={"RAYON_NUM_THREADS": 7})
    assert (rank["OMP_NUM_THREADS"], rank["RAYON_NUM_THREADS"]) == ("5", "7")
    (rank,) = seen(launch, "--threads", 9)
    assert (rank["OMP_NUM_THREADS"], rank.get("MKL_NUM_THREADS")) == ("9", None)
    job = launch.run("--threads", 9, launch.write(SHOW), env={"OMP_NUM_THREADS": 3})
    assert json.loads(job.out)["OMP_NUM_THREADS"] == "3"
    assert "OMP_NUM_THREADS=3 wins over --threads 9" in job.err


def test_an_inherited_binding_variable_is_kept_and_warned_of(launch):
    env = {"OMP_PROC_BIND": "true"}
    assert "warning: OMP_PROC_BIND=true" in launch.run("--dry-run", "/bin/true", env=env).out
    job = launch.run("--nproc", 2, "/bin/sh", "-c", "echo $OMP_PROC_BIND", env=env)
    assert job.out == "true\ntrue\n"
    assert job.err.count("OMP_PROC_BIND=true") == 1


def set_quota(group, cpus):
    v2 = group / "cpu.max"
    (v2 if v2.exists() else group / "cpu.cfs_quota_us").write_text(str(int(cpus * 100_000)))


def test_a_real_quota_on_an_ancestor_caps_threads_and_ranks(launch, two):
    with cgroup("cpu") as outer, cgroup("cpu", parent=outer) as inner:
        prefix = [*entering(inner), *within(two)]
        set_quota(outer, 1.5)
        assert of(seen(launch, prefix=prefix), "OMP_NUM_THREADS") == ["1"]
        assert len(seen(launch, "--nproc", "cpu", prefix=prefix)) == 1
        assert "1 thread: quota of 1.5 CPUs / 1 rank" in plan(launch, prefix=prefix)["reasons"]
        set_quota(outer, 2)
        assert of(seen(launch, prefix=prefix), "OMP_NUM_THREADS") == ["2"]


def test_a_real_quota_is_found_from_inside_a_containers_namespaces(launch, two):
    require(os.geteuid() == 0, "needs root")
    with cgroup("cpu") as group:
        set_quota(group, 1.5)
        controllers = Path("/sys/fs/cgroup/cpu").resolve().name
        kind = "cgroup2" if (group / "cpu.max").exists() else f"cgroup -o {controllers}"
        mounts = with_mounts(f"mkdir cg; mount -t {kind} none cg; umount -l /sys/fs/cgroup")
        prefix = [*entering(group), "unshare", "--cgroup", *mounts, *within(two)]
        assert of(seen(launch, prefix=prefix), "OMP_NUM_THREADS") == ["1"]


def test_where_affinity_is_forbidden_auto_goes_on_and_a_chosen_binding_is_refused(launch, two):
    prefix = [*within(two), *forbidding(launch, "sched_setaffinity")]
    assert of(seen(launch, "--nproc", 2, prefix=prefix), "cpus") == [two, two]
    job = launch.run("--nproc", 2, "--bind", "core", "/bin/echo", prefix=prefix, status=2)
    assert "--bind none" in job.err and job.out == ""


def test_a_binding_that_cannot_be_met_starts_nothing(launch, two):
    job = launch.run("--nproc", 3, "--bind", "core", "/bin/echo", prefix=within(two), status=2)
    assert job.err.count("\n") == 1 and job.out == ""
    assert "needs 3 cores for 3 ranks of 1 thread, but this job may use 2 cores" in job.err


@pytest.mark.parametrize("runtime", ["libgomp", "libomp"])
def test_openmp_leaves_the_masks_of_ranks_and_workers_alone(launch, two, runtime):
    program = BUILD / f"worker_on_{runtime}"
    require(program.exists(), f"needs {runtime} at build time")
    bound = ["--bind", "core", "--nproc"]
    (first,), (second,) = column(plan(launch, *bound, 2, prefix=within(two)), "cpus")

    def lines(nproc, *args):
        job = launch.run(*bound, nproc, program, *args, prefix=within(two))
        return sorted(job.out.splitlines())

    ranks = [f"rank0 {first}", f"rank1 {second}"]
    assert lines(2) == [*ranks, f"worker0 {first}", f"worker1 {second}"]
    assert lines(2, second) == [*ranks, f"worker0 {second}", f"worker1 {second}"]
    assert lines(1, second) == [f"rank0 {two[0]} {two[1]}"] * 2 + [f"worker0 {second}"]


LOADER = """
    import json, os, sys, torch

    class Masks(torch.utils.data.Dataset):
        def __len__(self):
            return 1

        def __getitem__(self, _):
            torch.ones(300, 300).exp() @ torch.ones(300, 300)
            return sorted(os.sched_getaffinity(0))

    def worker_mask(init):
        loader = torch.utils.data.DataLoader(Masks(), None, num_workers=1, worker_init_fn=init)
        return list(loader)[0]

    moved = lambda _: os.sched_setaffinity(0, {int(sys.argv[1])})
    masks = [Masks()[0], worker_mask(None), worker_mask(moved)]
    print(json.dumps([int(os.environ["RANK"]), torch.get_num_threads(), *masks]))
"""


@pytest.mark.parametrize("nproc", [1, 2])
def test_dataloader_workers_inherit_the_mask_and_keep_one_of_their_own(launch, two, nproc):
    options = ["--nproc", nproc, "--bind", "core"]
    masks = column(plan(launch, *options, prefix=within(two)), "cpus")
    job = launch.run(*options, launch.write(LOADER), two[1], prefix=within(two))
    assert sorted(map(json.loads, job.out.splitlines())) == [
        [rank, 2 // nproc, mask or two, mask or two, two[1:]] for rank, mask in enumerate(masks)
    ]
