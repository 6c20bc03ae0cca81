"""Roles in a job of several nodes."""

import json
import re
import signal

import multinode
import pytest
from casting import PLAIN, SERVER, TRAINER, Cast, actors
from harness import wait_until
from multinode import kill_node

hosts = multinode.hosts  # a fixture

ROLES = {
    "server": {**SERVER, "nodes": 2, "env": {"BIND": "0.0.0.0"}},
    "trainer": {**TRAINER, "nodes": "0-1", "nproc": 2},
}


@pytest.fixture
def cast(launch):
    return Cast(launch)


def start_nodes(cast, hosts, *args, **roles):
    config = cast.write(**roles)
    where = ["--nnodes", len(hosts), "--master-addr", "node0"]
    return [
        cast.launch.start(
            *config, *where, "--node-rank", i, *args, prefix=host.enter, env={"LAUNCH_TOKEN": "s"}
        )
        for i, host in enumerate(hosts)
    ]


def test_roles_take_some_nodes_find_each_other_and_restart_together(cast, hosts):
    jobs = start_nodes(cast, hosts, "--max-restarts", 1, "--sidecar", "hostname", **ROLES)
    (server,) = actors(jobs[2], "server")
    trainers = actors(jobs[0], "trainer", 2) + actors(jobs[1], "trainer", 2)
    assert sorted(rank["RANK"] for rank in trainers) == ["0", "1", "2", "3"]
    assert {rank["args"][0] for rank in trainers} == {f"{hosts[2].address}:{server['args'][1]}"}
    status = cast.launch.run("ctl", "status", "--json", prefix=hosts[1].enter)
    assert [len(role["ranks"]) for role in json.loads(status.out)["roles"].values()] == [1, 4]

    cast.fail("server", 3)
    for job in jobs[:2]:
        assert actors(job, "trainer", 4)[-1]["TORCHELASTIC_RESTART_COUNT"] == "1"
    cast.finish("trainer")
    assert [job.wait(0).err.count("[hostname] node") for job in jobs] == [1, 0, 0]
    assert cast.order[-1] == "stop server"


def test_a_failure_on_any_node_gives_all_one_status_and_the_first_the_summary(cast, hosts):
    jobs = start_nodes(cast, hosts, **ROLES)
    actors(jobs[1], "trainer", 2)
    cast.fail("trainer", 7, rank=3)
    assert re.search(r"role trainer: rank 3 .*node1.*\n.*\n.*last words", jobs[0].wait(7).err)
    for job in jobs[1:]:
        assert "role trainer: rank 3" in job.wait(7).err


def test_replicas_are_dealt_whole_nodes(cast, hosts):
    jobs = start_nodes(cast, hosts, w={**PLAIN, "replicas": 3, "nproc": 2})
    for replica, job in enumerate(jobs):
        seen = {(rank["REPLICA_GROUP_ID"], rank["WORLD_SIZE"]) for rank in actors(job, "w", 2)}
        assert seen == {(str(replica), "2")}
    jobs[2].signal(signal.SIGTERM)
    for job in jobs:
        assert "stopped by SIGTERM" in job.wait(143).err


@pytest.mark.parametrize("lost", [0, 1, 2])
def test_a_lost_node_ends_the_job_and_leaves_nothing(cast, hosts, lost):
    jobs = start_nodes(cast, hosts, "--max-restarts", 1, **ROLES)
    for job in jobs[:2]:
        actors(job, "trainer", 2)
    kill_node(jobs.pop(lost))
    for job in jobs:
        assert f"node{lost}" in job.wait(125).err
    wait_until(lambda: not cast.launch.survivors())


def test_a_slip_on_one_node_is_found_before_any_role_runs(cast, hosts):
    jobs = start_nodes(cast, hosts, a=PLAIN, b={"command": ["gone.py"], "nodes": "2"})
    for job in jobs:
        assert "role b: cannot run gone.py" in job.wait(127).err
    assert not (cast.folder / "order").exists()
