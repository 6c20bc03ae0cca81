"""Jobs that lose and gain nodes, without etcd."""

import os
import signal

import multinode
import pytest
from harness import process_state, wait_until
from multinode import QUICK_HEARTBEAT, column, kill_node, ranks

nodes, hosts = multinode.nodes, multinode.hosts  # fixtures

EAGER = "last_call_timeout=0"


def grown(nodes, nnodes, count, *args, **options):
    """Launchers that have joined one by one, so that their order is known."""
    jobs = []
    for _ in range(count):
        jobs.append(nodes.c10d(nnodes, *args, conf=EAGER, **options))
        world = nodes.world(*jobs)
    return jobs, world


@pytest.mark.parametrize("how", ["node", signal.SIGKILL, signal.SIGTERM])
def test_the_job_grows_and_shrinks_and_survivors_keep_their_order(nodes, how):
    (a, b, c), world = grown(nodes, "1:3", 3)
    assert column(world, "RANK") == "0 1 2"
    kill_node(b) if how == "node" else b.signal(how)
    assert column(nodes.world(a, c), "RANK") == "0 1"
    b.wait(143 if how == signal.SIGTERM else -9)
    d = nodes.c10d("1:3")
    world = nodes.world(a, c, d)
    assert column(world, "RANK") == "0 1 2"
    assert column(world, "TORCHELASTIC_RESTART_COUNT") == "0 0 0"
    nodes.finish(a, c, d)
    assert "joined" in a.err and ("was lost" if how == "node" else "left") in a.err


def test_a_spare_is_preloaded_and_takes_the_place_of_a_lost_node(nodes):
    nodes.launch.write(
        "import os\nopen(f'imported.{os.getpid()}', 'w').close()", "site-packages/heavy.py"
    )
    options = {"env": {"PYTHONPATH": nodes.folder / "site-packages"}}
    (a, b), _ = grown(nodes, "1:2", 2, "--preload=heavy", **options)
    spare, idle = [
        nodes.c10d("1:2", "--preload=heavy", **options).wait_for("waiting as a spare")
        for _ in range(2)
    ]
    wait_until(lambda: len(list(nodes.folder.glob("imported.*"))) == 4, "the spares' imports")
    assert not ranks(spare)
    b.signal(signal.SIGTERM).wait(143)
    nodes.world(a, spare)
    nodes.finish(a, spare, idle)
    assert not ranks(idle) and len(list(nodes.folder.glob("imported.*"))) == 4


def test_a_health_check_keeps_a_bad_node_out(nodes):
    check = ["--health-check", 'test ! -e "$SICK"']
    a = nodes.c10d("1:3", *check, conf=EAGER, env={"SICK": "a.sick"})
    nodes.world(a)
    nodes.c10d("1:3", *check, env={"SICK": "/"}).wait(125)
    b = nodes.c10d("1:3", *check, env={"SICK": "b.sick"})
    nodes.world(a, b)
    (nodes.folder / "b.sick").touch()
    c = nodes.c10d("1:3", *check, env={"SICK": "c.sick"})
    assert column(nodes.world(a, c), "RANK") == "0 1"
    b.wait(125)
    nodes.finish(a, c)
    assert [rank["WORLD_SIZE"] for rank in ranks(a)][:2] == ["1", "2"]
    assert "health" in a.err


def test_below_the_minimum_the_job_waits_for_a_node(nodes):
    a = nodes.c10d("2:3", conf=EAGER + ",is_host=1")
    b = nodes.c10d("2:3", conf="is_host=0")
    nodes.world(a, b)
    kill_node(b)
    a.wait_for("1 of at least 2 nodes")
    c = nodes.c10d("2:3")
    nodes.world(a, c)
    nodes.finish(a, c)


def test_a_fixed_job_takes_a_replacement_while_it_has_restarts(nodes):
    jobs = [nodes.static(i, 3, "--max-restarts", 1) for i in range(3)]
    nodes.world(*jobs)
    jobs[1].signal(signal.SIGKILL).wait()
    jobs[0].wait_for("2 of 3 nodes; waiting for node rank 1")
    jobs[1] = nodes.static(1, 3, "--max-restarts", 1)
    world = nodes.world(*jobs)
    assert column(world, "RANK") == "0 1 2"
    assert column(world, "TORCHELASTIC_RESTART_COUNT") == "1 1 1"
    kill_node(jobs[2])
    for job in jobs[:2]:
        assert "node rank 2" in job.wait(125).err and "the job needs 3 nodes" in job.err


def test_the_loss_of_the_hosting_node_is_a_clear_end(nodes):
    (host, other), _ = grown(nodes, "1:2", 2)
    spare = nodes.c10d("1:2").wait_for("waiting as a spare")
    kill_node(host)
    for job in other, spare:
        assert f"lost the hosting node at 127.0.0.1:{nodes.port}" in job.wait(125).err


def test_a_cut_link_is_found_and_the_node_behind_it_stops_first(nodes, hosts):
    (nodes.folder / "stubborn.node1").touch()
    jobs = [nodes.c10d("2:3", conf=QUICK_HEARTBEAT, host="node0", on=host) for host in hosts]
    cut_off = nodes.world(*jobs)[1]["pid"]
    hosts.cut(hosts[1])
    assert column(nodes.world(jobs[0], jobs[2]), "RANK") == "0 1"
    assert process_state(cut_off) is None
    assert "node node1 was lost: no heartbeat for 4.5s" in jobs[0].err
    assert "no heartbeat" in jobs[1].wait(125).err
    nodes.finish(jobs[0], jobs[2])


def test_a_job_that_is_suspended_as_a_whole_loses_no_node(nodes):
    conf = "keep_alive_interval=0.75,keep_alive_max_attempt=3"
    jobs = [nodes.c10d(2, conf=conf) for _ in range(2)]
    nodes.world(*jobs)
    everyone = nodes.launch.survivors()
    for pid in everyone:
        os.kill(pid, signal.SIGSTOP)
    # A launcher that waits longer than the limit measures the time away.
    nodes.start("--timeout", "2.5", program=["--no-python", "sleep", "inf"]).wait(124)
    for pid in everyone:
        os.kill(pid, signal.SIGCONT)
    nodes.finish(*jobs)
