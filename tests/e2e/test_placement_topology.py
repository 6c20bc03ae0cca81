"""Plans for other machines, from files that the real hwloc writes and reads."""

import random
import re
import shutil
import subprocess

import pytest
from harness import require
from machines import NO_GPU_LISTS, add_device, column, plan, save, topology, uuid


def eight_gpus(launch):
    root = topology("pack:2 [numa] l3:2 core:8 pu:2(indexes=2*32:1*2)")
    add_device(root, 0, 2, kind="0300 [1a03:2000]")  # the management controller's display
    add_device(root, 0, 3, kind="0680 [10de:22a3]")  # an NVSwitch
    for index in range(8):
        add_device(root, index // 4, 16 + index, device_uuid=uuid(index))
    return save(launch, root)


def test_the_table_for_two_sockets_with_smt_and_8_gpus(launch):
    eight_gpus(launch)
    args = ["--dry-run", "--topology", "node.xml", "--nproc", "gpu", "/bin/true", "a b"]
    assert launch.run(*args, env=NO_GPU_LISTS).out == (
        "RANK  GPU  NUMA  CPUS         THREADS\n"
        "0     0    0     0-3,32-35    4\n"
        "1     1    0     4-7,36-39    4\n"
        "2     2    0     8-11,40-43   4\n"
        "3     3    0     12-15,44-47  4\n"
        "4     4    1     16-19,48-51  4\n"
        "5     5    1     20-23,52-55  4\n"
        "6     6    1     24-27,56-59  4\n"
        "7     7    1     28-31,60-63  4\n"
        "\n"
        "for the machine in node.xml\n"
        "8 GPUs (on the machine): each rank sees all, and LAUNCH_DEVICE names its own\n"
        "bound: 32 cores on 2 NUMA nodes, divided among 8 ranks\n"
        "4 threads: 32 cores / 8 ranks\n"
        "rank 0 runs: /bin/true 'a b'\n"
    )


def test_json_holds_the_same_plan_and_the_variables(launch):
    args = ["--topology", eight_gpus(launch), "--nproc", "auto", "--gpus", f"7,{uuid(1)}"]
    planned = plan(launch, *args, "--gpus-per-rank", 1)
    assert planned["version"] == 1
    assert column(planned, "rank") == column(planned, "local_rank") == [0, 1]
    assert column(planned, "gpus") == [["7"], ["1"]]
    first = planned["ranks"][0]
    assert first["cpus"] == [*range(16, 32), *range(48, 64)]
    assert (first["threads"], first["argv"]) == (16, ["/bin/true"])
    assert first["env"]["CUDA_VISIBLE_DEVICES"] == "7"
    assert first["env"]["OMP_NUM_THREADS"] == "16"


def test_sparse_nodes_and_nodes_without_cpus(launch):
    # Each socket has two nodes with CPUs, and one of memory alone that has a lower number.
    root = topology("pack:2 [numa(indexes=8,9,0,252,253,1)] group:2 [numa] core:2 pu:1")
    planned = plan(launch, "--topology", save(launch, root), "--nproc", 4)
    assert column(planned, "numa_nodes") == [[8], [9], [252], [253]]
    assert column(planned, "cpus") == [[0, 1], [2, 3], [4, 5], [6, 7]]


def test_a_file_from_inside_a_cpuset(launch):
    root = topology("pack:2 [numa] core:4 pu:1", "--restrict", "0x3e")
    planned = plan(launch, "--topology", save(launch, root), "--nproc", 2)
    assert column(planned, "cpus") == [[1, 2, 3], [4, 5]]


def test_more_than_1024_cpus_and_256_ranks(launch):
    file = save(launch, topology("pack:8 [numa] core:128 pu:2"))
    planned = plan(launch, "--topology", file, "--nproc", 256)
    assert column(planned, "cpus") == [list(range(8 * n, 8 * n + 8)) for n in range(256)]
    table = launch.run("--dry-run", "--topology", file, "--nproc", 256, "/bin/true").out
    assert max(map(len, table.splitlines())) <= 80 and table.count("\n") < 40


def test_amd_gpus_in_a_file(launch):
    root = topology("pack:2 [numa] core:2 pu:1")
    add_device(root, 1, 5, kind="1200 [1002:74a1]")
    add_device(root, 0, 6, kind="0380 [1002:740f]")
    args = ["--topology", save(launch, root), "--nproc", "gpu"]
    assert column(plan(launch, *args), "cpus") == [[2, 3], [0, 1]]
    assert column(plan(launch, *args, env={"ROCR_VISIBLE_DEVICES": "1"}), "gpus") == [["1"]]


def test_amd_partitions_count_and_follow_rocms_order(launch):
    root = topology("pack:2 [numa] core:2 pu:1")
    add_device(root, 0, 5, kind="1200 [1002:74a0]", entries=["rsmi2", "rsmi3"])
    add_device(root, 1, 6, kind="1200 [1002:74a0]", entries=["card1", "rsmi0", "rsmi1"])
    planned = plan(launch, "--topology", save(launch, root), "--nproc", "gpu", "--bind", "core")
    assert column(planned, "cpus") == [[2], [3], [0], [1]]


@pytest.mark.parametrize(("entries", "gpus"), [(["card0"], []), (["card0", "renderD128"], ["0"])])
def test_a_console_chip_is_no_gpu(launch, entries, gpus):
    root = topology("pack:1 core:2 pu:1")
    add_device(root, 0, 1, kind="0300 [1002:515e]", entries=entries)
    assert column(plan(launch, "--topology", save(launch, root)), "gpus") == [gpus]


def test_intel_gpus_in_a_file(launch):
    root = topology("pack:2 [numa] core:4 pu:1")
    add_device(root, 0, 5, kind="0380 [8086:0bd6]", entries=["ze0", "ze1"])
    add_device(root, 1, 6, kind="0380 [8086:0bd6]", entries=["ze2", "ze3"])
    args = ["--topology", save(launch, root), "--nproc"]
    assert len(plan(launch, *args, "xpu")["ranks"]) == 4
    assert len(plan(launch, *args, "auto", env={"ZE_AFFINITY_MASK": "0,2"})["ranks"]) == 2
    job = launch.run("--dry-run", *args, "gpu", "true", env=NO_GPU_LISTS, status=2)
    assert "--nproc xpu" in job.err


def test_a_file_in_the_form_of_hwloc_3(launch):
    file = eight_gpus(launch)
    expected = plan(launch, "--topology", file, "--nproc", "gpu")
    text = file.read_text().replace('<topology version="2.0">', '<topology version="3.0">')
    text = re.sub(r'gp_index="(\d+)"', r'\g<0> id="obj\1"', text)
    text = text.replace('osdev_type="1"', 'osdev_type="12"')
    file.write_text(text.replace("</topology>", '<info name="Backend" value="Linux"/></topology>'))
    assert plan(launch, "--topology", file, "--nproc", "gpu") == expected


def test_this_machines_own_file_gives_the_plan_that_it_gets(launch):
    lstopo = shutil.which("lstopo-no-graphics") or shutil.which("lstopo")
    require(lstopo, "needs hwloc's lstopo")
    text = subprocess.check_output([lstopo, "--restrict", "binding", "--no-io", "--of", "xml"])
    (launch.folder / "windows.xml").write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))
    here = plan(launch, "--nproc", 2, env={"CUDA_VISIBLE_DEVICES": ""})
    there = plan(launch, "--nproc", 2, "--topology", "windows.xml")
    assert column(here, "cpus") == column(there, "cpus")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: "", "no <topology> element"),
        (lambda text: "Machine (24GB total)\n", "no <topology> element"),
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: '<topology version="2.0"></topology>', "hwloc"),
        (lambda text: text.replace('type="PU"', 'type="Nonsense"'), "hwloc"),
        (lambda text: re.sub(r' \w*cpuset="\w*"', "", text), "hwloc"),
    ],
)
def test_a_broken_file_is_refused_in_one_line(launch, damage, cause):
    file = save(launch, topology("pack:2 core:2 pu:1"))
    file.write_text(damage(file.read_text()))
    job = launch.run("--dry-run", "--topology", file, "/bin/true", status=2)
    assert job.err.count("\n") == 1 and job.out == ""
    assert str(file) in job.err and cause in job.err and "lstopo" in job.err


def test_a_missing_or_endless_file_is_refused(launch):
    for path, cause in [("absent.xml", "No such file"), ("/dev/zero", "larger than")]:
        assert cause in launch.run("--dry-run", "--topology", path, "/bin/true", status=2).err


def test_randomly_damaged_files_give_a_plan_or_a_refusal(launch):
    file = eight_gpus(launch)
    words = file.read_text().split(" ")
    for seed in range(40):
        dice, damaged = random.Random(seed), list(words)
        for _ in range(3):
            damaged[dice.randrange(len(words))] = dice.choice(["", *dice.sample(words, 2)])
        file.write_text(" ".join(damaged))
        job = launch.run("--dry-run", "--topology", file, "--nproc", 4, "/bin/true", status=None)
        assert (job.status, job.err.count("\n")) in [(0, 0), (2, 1)], (seed, job.err)
