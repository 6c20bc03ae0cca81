"""Kept state across nodes: copies, spares and saves."""

import re
import signal

import multinode
import pytest
from harness import require, wait_until
from keeping import COUNTER, ENV, OPTIONS, WITH_RANKLAUNCH, copied_steps, counter, hold_at, starts
from multinode import kill_node
from rigs import etcd as etcd_rig
from rigs import hosts as hosts_rig

hosts = multinode.hosts  # fixtures
nodes = multinode.nodes


def three_and_a_spare(nodes, *args, **options):
    """In the order of their ranks, and held at step 5."""
    hold_at(nodes.launch, 5)
    jobs = [counter(nodes, 3, *args, **options).wait_for("coordinating")]
    jobs += [counter(nodes, 3, *args, **options) for _ in range(2)]
    for job in jobs:
        job.wait_for("kept 5.", 2 if "-n" in args else 1)
    jobs.sort(key=lambda job: starts(job)[0][0])
    return [*jobs, counter(nodes, 3, *args, **options).wait_for("spare")]


@pytest.mark.parametrize("token", [None, "a" * 64], ids=["open", "token"])
@pytest.mark.parametrize("words", [[], ["replicated"]], ids=["sharded", "replicated"])
def test_a_spare_gets_the_state_and_survivors_that_move_up_get_their_new_ranks(nodes, words, token):
    env = {**ENV, "LAUNCH_TOKEN": token}
    first, middle, last, spare = three_and_a_spare(nodes, "-n", 2, words=words, env=env)
    if not words:
        wait_until(lambda: 5 in copied_steps(first))
    kill_node(middle)
    wait_until(lambda: len(starts(first, last, spare)) == 10)
    for job, rank in (first, 0), (last, 2), (spare, 4):
        assert sorted(one[:2] for one in starts(job)[-2:]) == [(rank, 5), (rank + 1, 5)]
    nodes.finish(first, last, spare)


def test_the_states_of_many_ranks_share_one_connection(nodes):
    hold_at(nodes.launch, 1)
    jobs = [counter(nodes, 2, "-n", 8).wait_for("coordinating"), counter(nodes, 2, "-n", 8)]
    jobs[0].wait_for("step 1 is copied")
    assert jobs[0].err.count("is being copied") == 1
    nodes.finish(*jobs)


def test_two_copies_outlive_two_nodes(nodes):
    first, middle, last, spare = three_and_a_spare(nodes, "--keep-copies", 2)
    wait_until(lambda: 5 in copied_steps(first))
    multinode.signal_node(last, signal.SIGSTOP)
    kill_node(middle)
    kill_node(last)
    other = counter(nodes, 3, "--keep-copies", 2)
    wait_until(lambda: starts(spare) and starts(other))
    assert starts(spare)[-1][1] == starts(other)[-1][1] == 5
    nodes.finish(first, spare, other)


def test_a_replicated_state_goes_on_in_a_smaller_world(nodes):
    hold_at(nodes.launch, 4)
    first = counter(nodes, "1:2", words=["replicated"]).wait_for("coordinating")
    second = counter(nodes, "1:2", words=["replicated"]).wait_for("kept 4.")
    first.wait_for("kept 4.")
    kill_node(second)
    first.wait_for("rank 0 of 1 has 4")
    nodes.finish(first)


@pytest.mark.parametrize("folders", [("kept", "kept"), ("a", "b")], ids=["shared", "local"])
def test_sigterm_on_every_node_saves_one_step_for_all(nodes, folders):
    def run(folders):
        jobs = [counter(nodes, 2, "--keep-dir", folders[0]).wait_for("coordinating")]
        jobs.append(counter(nodes, 2, "--keep-dir", folders[1]))
        wait_until(lambda: len(starts(*jobs)) == 2)
        [step] = {step for _, step, _ in starts(*jobs)}
        for job in jobs:
            job.wait_for(f"kept {step + 20}.")
        for job in jobs:
            job.signal(signal.SIGTERM)
        kept = [int(re.findall(r"kept (\d+)", job.wait(143).out)[-1]) for job in jobs]
        return step, min(kept)

    _, reached = run(folders)
    # The next job's nodes need not have the same order.
    assert run(folders[::-1])[0] in (reached, reached + 1)


def test_when_the_job_ends_for_a_lost_node_its_copies_are_saved(nodes):
    hold_at(nodes.launch, 3)
    args = ["--keep-dir", "kept", "--max-restarts", 0]
    first = counter(nodes, 2, *args).wait_for("coordinating")
    second = counter(nodes, 2, *args)
    wait_until(lambda: 3 in copied_steps(first))
    kill_node(second)
    first.wait(125)
    assert len(list(nodes.folder.glob("kept/step-3_*/rank-?.state"))) == 2


def test_under_etcd_the_state_outlives_the_first_node(launch, hosts):
    require(not etcd_rig.obstacle(), etcd_rig.obstacle())
    hold_at(launch, 5)
    script = launch.write(COUNTER)
    with etcd_rig.Etcd(launch.folder, hosts.switch, members=1) as etcd:
        where = ["--rdzv-backend", "etcd", "--rdzv-endpoint", etcd.endpoints, "--rdzv-id", "kept"]
        args = ["--nnodes", 2, *where, *OPTIONS, script]
        first = launch.start(*args, env=ENV, prefix=hosts[0].enter).wait_for("coordinating")
        second = launch.start(*args, env=ENV, prefix=hosts[1].enter)
        wait_until(lambda: 5 in copied_steps(first))
        spare = launch.start(*args, env=ENV, prefix=hosts[2].enter).wait_for("spare")
        kill_node(first)
        wait_until(lambda: starts(spare) and len(starts(second)) == 2)
        assert (starts(second)[-1][:2], starts(spare)[-1][:2]) == ((0, 5), (1, 5))
        (launch.folder / "done").touch()
        for job in second, spare:
            job.wait(0)


FSDP = """
    import hashlib, os, pathlib, sys, time
    import torch
    import torch.distributed as dist
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    import ranklaunch

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = torch.nn.Sequential(*(torch.nn.Linear(200, 200) for _ in range(3)))
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for part in [*model, model]:
        fully_shard(part, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters())
    done, state = ranklaunch.restore() or (0, None)
    if state:
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optim"])
    print("from", done)
    for step in range(done + 1, 61):
        while step > int(pathlib.Path("until").read_text()):
            time.sleep(0.01)
        seed = torch.Generator().manual_seed(step * 10 + dist.get_rank())
        model(torch.randn(8, 200, generator=seed)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        ranklaunch.keep(step, {"model": model.state_dict(), "optim": optimizer.state_dict()})
        print(f"step {step}.")
    weights = [tensor.full_tensor().tolist() for tensor in model.parameters()]
    print("weights", hashlib.sha256(repr(weights).encode()).hexdigest())
    dist.barrier()
    os._exit(0)
"""


def test_fsdp2_ends_with_the_same_weights_when_whole_nodes_are_killed(launch, nodes, tmp_path):
    require(not hosts_rig.obstacle(), hosts_rig.obstacle())
    program = [launch.write(FSDP)]
    hold_at(launch, 60)
    reference = launch.run("-n", 3, "--threads", 1, "--preload", *program, env=WITH_RANKLAUNCH)
    expected = re.search(r"weights \w+", reference.out)[0]

    with hosts_rig.Hosts(tmp_path, 4) as rig:

        def node(host):
            args = [*OPTIONS, "--threads", 1, "--preload", "--standby"]
            return nodes.c10d(3, *args, host="node0", on=host, program=program, env=ENV)

        hold_at(launch, 10)
        first, second, third = (node(host) for host in rig[:3])
        first.wait_for("step 10 is copied")
        spare = node(rig[3]).wait_for("spare")
        kill_node(second)  # between two copies
        spare.wait_for("from 10")

        # This node's pieces now take seconds to leave it, so a copy is always under way.
        hold_at(launch, 20)
        wait_until(lambda: 20 in copied_steps(first))
        next_spare = node(rig[1]).wait_for("spare")
        rig[2].shell("tc qdisc add dev eth0 root tbf rate 8mbit burst 16k latency 9s")
        hold_at(launch, 21)
        third.wait_for("step 21.")
        wait_until(lambda: "step 21 is being copied" in first.err)
        kill_node(third)
        rig[2].shell("ip link set eth0 down; tc qdisc del dev eth0 root; ip link set eth0 up")
        next_spare.wait_for("from ")
        assert re.search("from (20|21)", next_spare.out)
        hold_at(launch, 60)
        assert all(expected in job.wait(0).out for job in (first, spare, next_spare))


@pytest.mark.parametrize("replicated", [False, True])
def test_ranks_that_outlast_another_do_not_wait_for_it(launch, nodes, replicated):
    script = launch.write(f"""
        import os, ranklaunch
        for step in range(1, 4 if os.environ["RANK"] == "1" else 10):
            ranklaunch.keep(step, step, {replicated})
    """)
    jobs = [nodes.c10d(2, "--keep-dir", "kept", program=[script], env=ENV).wait_for("coordinating")]
    jobs.append(nodes.c10d(2, "--keep-dir", "kept", program=[script], env=ENV))
    assert "keep() does nothing now" in "".join(job.wait(0).err for job in jobs)
    assert len(list(launch.folder.glob("kept/step-3_*/rank-?.state"))) == (1 if replicated else 2)
