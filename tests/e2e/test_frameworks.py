"""Real jobs of JAX, DeepSpeed and torchft on CPU. They listen widely, so each has a namespace."""

import json
import os
import re
import signal
import textwrap

import multinode
import pytest
from frameworks import DEEPSPEED_JOB, JAX_JOB, framework_variables
from preloading import notes, preview

hosts = multinode.hosts  # a fixture


@pytest.mark.parametrize(
    ("options", "count"),
    [([], 1), (["--preload"], 2), (["--store", "rank0"], 2), (["python"], 2)],
)
def test_jax_forms_the_job_without_arguments(launch, hosts, options, count):
    launch.write(JAX_JOB)
    job = launch.run(
        "-n", count, *options, "job.py", env=framework_variables(), prefix=hosts[0].enter
    )
    assert job.out.count(f"jax gathered {list(range(count))}") == count


def test_jax_is_preloaded_and_each_rank_repeats_its_draws_from_numpy(launch, hosts):
    env = framework_variables()
    (launch.folder / "site-packages").symlink_to(env["PYTHONPATH"])
    before = "import numpy\nseeded = numpy.random.seed(0)\n"
    after = "print('draws', numpy.random.rand())"
    script = launch.write(before + textwrap.dedent(JAX_JOB) + after)
    options = {"env": env | {"PYTHONPATH": "site-packages"}, "prefix": hosts[0].enter}
    assert "jax" in preview(launch, "--preload", "-n", 2, script, **options)["modules"]
    plain, forked = (launch.run(*how, "-n", 2, script, **options) for how in ([], ["--preload"]))
    assert forked.out.count("jax gathered [0, 1]") == 2 and not notes(forked)
    assert re.findall(r"draws [.\d]+", forked.out) == re.findall(r"draws [.\d]+", plain.out)


def test_jax_is_told_of_all_the_gpus_that_a_rank_has(launch):
    args = ["-n", 2, "--gpus-per-rank", 2, "printenv", "JAX_LOCAL_DEVICE_IDS"]
    assert launch.run(*args, env={"CUDA_VISIBLE_DEVICES": "0,1,2,3"}).out == "0,1\n0,1\n"


def test_deepspeed_trains_on_two_nodes_with_the_variables_of_its_own_launcher(launch, hosts):
    launch.write(DEEPSPEED_JOB)
    env = {**framework_variables(), "HOME": launch.folder}
    where = ["--nnodes", 2, "--master-addr", "node0", "--node-rank"]
    jobs = [
        launch.start(*where, i, "job.py", "--local_rank=${local_rank}", env=env, prefix=host.enter)
        for i, host in enumerate(hosts[:2])
    ]
    ends = [re.search(r"told (.*) weights (.*)", job.wait(0).out).groups() for job in jobs]
    assert [told for told, _ in ends] == ["1 0 2", "1 1 2"]
    assert ends[0][1] == ends[1][1] and float(ends[0][1]) > 0.8


TORCHFT_JOB = """
    import os, time
    from datetime import timedelta
    import torch
    from torchft import DistributedDataParallel, Manager, Optimizer, ProcessGroupGloo

    replica = os.environ["REPLICA_GROUP_ID"]
    model = torch.nn.Linear(8, 1)
    inner = torch.optim.SGD(model.parameters(), lr=0.01)
    manager = Manager(
        pg=ProcessGroupGloo(timeout=timedelta(seconds=30)),
        min_replica_size=1,
        load_state_dict=model.load_state_dict,
        state_dict=model.state_dict,
        replica_id=f"train_{replica}",
    )
    ddp, optimizer = DistributedDataParallel(manager, model), Optimizer(manager, inner)
    while not os.path.exists("done"):
        optimizer.zero_grad()
        x = torch.randn(4, 8)
        (ddp(x) - x.sum(1, keepdim=True)).square().mean().backward()
        optimizer.step()
        print(f"pid {os.getpid()} step {manager.current_step()} of {manager.num_participants()}")
        time.sleep(0.05)
    os._exit(0)
"""


def test_torchft_trains_on_while_one_replica_is_killed(launch, hosts):
    launch.write(TORCHFT_JOB)
    lighthouse = ["torchft_lighthouse", "--min_replicas", 1, "--bind", "0.0.0.0:${port}"]
    lighthouse += ["--join_timeout_ms", 500, "--heartbeat_timeout_ms", 2000]
    roles = {
        "lighthouse": {"command": lighthouse, "service": True, "ready": "tcp://localhost:${port}"},
        "train": {"command": ["job.py"], "replicas": 2, "restart": "role", "after": "lighthouse"},
    }
    roles["lighthouse"]["no-python"] = True
    # The replica stays down until the other has been seen to train alone.
    roles["train"]["health-check"] = "while [ -e hold ]; do sleep 0.05; done"
    launch.write(json.dumps({"max-restarts": 1, "roles": roles}), "job.json")
    job = launch.start("--config", "job.json", env=framework_variables(), prefix=hosts[0].enter)

    def steps(replica, participants):
        pattern = rf"\[train.{replica} 0\] pid (\d+) step (\d+) of {participants}\n"
        return [(int(pid), int(step)) for pid, step in re.findall(pattern, job.out)]

    job.wait_for("of 2\n", 10)
    (launch.folder / "hold").touch()
    victim, last_step = steps(1, 2)[-1]
    os.kill(victim, signal.SIGKILL)
    job.wait_for("of 1\n", job.out.count("of 1\n") + 10)
    (launch.folder / "hold").unlink()
    job.wait_for("of 2\n", job.out.count("of 2\n") + 10)
    (launch.folder / "done").touch()
    assert "role train.1: rank 0" in job.wait(0).err
    assert len({pid for pid, _ in steps(0, r"\d")}) == 1
    assert min(step for pid, step in steps(1, 2) if pid != victim) > last_step + 5
