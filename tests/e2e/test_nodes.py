"""Launchers on several nodes act as one job."""

import hashlib
import json
import os
import random
import re
import signal
import socket
import ssl
import struct
import threading
from contextlib import ExitStack

import multinode
import pytest
import yaml
from harness import ROOT, require, wait_until
from multinode import column, ranks, signal_node

nodes, hosts = multinode.nodes, multinode.hosts  # fixtures

ALL_REDUCE = """
    import torch, torch.distributed as dist
    dist.init_process_group("gloo")
    total = torch.tensor(dist.get_rank() + 1)
    dist.all_reduce(total)
    print("sum", int(total))
    dist.destroy_process_group()
"""
TOKEN = {"LAUNCH_TOKEN": "s3cret-of-this-test"}


def connect(port):
    def attempt():
        try:
            return socket.create_connection(("127.0.0.1", port))
        except ConnectionRefusedError:
            return None

    return wait_until(attempt, "the port")


def test_nodes_start_in_any_order_with_different_counts_and_roles(nodes):
    last = nodes.static(2, 3, "--nproc", 2, "--role", "a")
    middle = nodes.static(1, 3, "--nproc", 3, "--role", "b")
    first = nodes.static(0, 3, "--role", "a")
    world = nodes.world(first, middle, last, size=6)
    assert column(world, "RANK") == "0 1 2 3 4 5"
    assert column(world, "GROUP_RANK") == "0 1 1 1 2 2"
    assert column(world, "LOCAL_WORLD_SIZE") == "1 3 3 3 2 2"
    assert column(world, "ROLE_RANK") == "0 0 1 2 1 2"
    assert column(world, "ROLE_WORLD_SIZE") == "3 3 3 3 3 3"
    for rank in world:
        assert (rank["MASTER_ADDR"], rank["MASTER_PORT"]) == ("127.0.0.1", str(nodes.port))
        assert rank["GROUP_WORLD_SIZE"] == "3"
    nodes.finish(first, middle, last)
    assert first.err == middle.err == last.err == ""


@pytest.mark.parametrize("store, host", [("launcher", "[fd77::1]"), ("rank0", "node0")])
def test_gloo_runs_across_nodes(nodes, hosts, store, host):
    require(host == "node0" or os.path.exists("/proc/net/if_inet6"), "this kernel has no IPv6")
    options = {"program": [nodes.launch.write(ALL_REDUCE)], "env": TOKEN, "host": host}
    jobs = [nodes.c10d(2, "--store", store, on=each, **options) for each in hosts[:2]]
    assert [job.wait(0).out for job in jobs] == ["sum 3\n"] * 2


def test_a_failure_anywhere_is_the_status_everywhere_with_one_summary(nodes):
    jobs = [nodes.static(i, 3, "--max-restarts", 2, "--report", f"{i}.json") for i in range(3)]
    for restarts, rank in enumerate([1, 0, 2]):
        assert (
            column(nodes.world(*jobs), "TORCHELASTIC_RESTART_COUNT").split() == [str(restarts)] * 3
        )
        nodes.end_rank(rank, 40 + rank)
    for i, job in enumerate(jobs):
        job.wait(42)
        report = json.loads((nodes.folder / f"{i}.json").read_text())
        assert (report["restarts"], report["root_cause"]["rank"]) == (2, 2)
    assert "last words of rank 2" in jobs[0].err
    assert "last words of rank 2" not in jobs[1].err


def test_each_attempt_gets_an_empty_store(nodes):
    def add():
        with connect(nodes.port) as store:
            store.sendall(struct.pack("=BIBQ1sq", 0, 0x3C85F7CE, 4, 1, b"k", 1))
            return struct.unpack("q", store.recv(8))[0]

    jobs = [nodes.static(i, 2, "--max-restarts", 1) for i in range(2)]
    nodes.world(*jobs)
    assert (add(), add()) == (1, 2)
    nodes.end_rank(1, 1)
    nodes.world(*jobs)
    assert add() == 1
    nodes.finish(*jobs)


def test_a_node_that_finishes_first_keeps_serving(nodes):
    jobs = [nodes.static(i, 2) for i in range(2)]
    first = nodes.world(*jobs)[0]["pid"]
    nodes.end_rank(0, 0)
    wait_until(lambda: not os.path.exists(f"/proc/{first}"))
    with connect(nodes.port) as store:
        store.sendall(struct.pack("=BIBI", 0, 0x3C85F7CE, 13, 77))
        assert store.recv(4) == struct.pack("I", 77)
    nodes.end_rank(1, 9)
    assert [job.wait().status for job in jobs] == [9, 9]


@pytest.mark.parametrize("next_id", ["first", "second"])
def test_a_scripts_next_launch_is_not_taken_for_part_of_the_last(nodes, next_id):
    def start(run_id, is_host):
        conf = f"is_host={is_host},keep_alive_interval=1h,close_timeout=1h,read_timeout=1h"
        return nodes.c10d(2, "--rdzv-id", run_id, conf=conf)

    host, quick = start("first", 1), start("first", 0)
    nodes.world(host, quick)
    # The host keeps its port until this one has heard of the end.
    slow = start("first", 0).wait_for("waiting as a spare")
    signal_node(slow, signal.SIGSTOP)
    nodes.finish(quick)
    (nodes.folder / "done").unlink()
    quick = start(next_id, 0).wait_for("waiting for the hosting node")
    signal_node(slow, signal.SIGCONT)
    slow.wait(0)
    host.wait(0)
    host = start(next_id, 1)
    nodes.world(host, quick)
    nodes.finish(host, quick)


@pytest.mark.parametrize("node", [0, 1])
def test_a_signal_on_one_node_stops_a_fixed_job(nodes, node):
    jobs = [nodes.static(i, 2, "--max-restarts", 3) for i in range(2)]
    nodes.world(*jobs)
    jobs[node].signal(signal.SIGTERM)
    assert [job.wait().status for job in jobs] == [143, 143]
    assert f"node rank {node} (" in jobs[1 - node].err


def test_a_program_that_one_node_lacks_is_named_by_the_first(nodes):
    bad = nodes.launch.write("#!/no/such/shell\n", "bad")
    first, second = nodes.static(0, 2), nodes.static(1, 2, program=[bad])
    assert first.wait().status == second.wait().status != 0
    assert second.err.splitlines()[0] in first.err


def test_waiting_nodes_say_who_is_missing_and_give_up(nodes):
    jobs = [nodes.static(i, 4, "--rdzv-conf", "timeout=10m") for i in (0, 1, 3)]
    jobs[0].wait_for("launch: 3 of 4 nodes; waiting for node rank 2\n")
    jobs[1].wait_for("of 4 nodes; waiting for node rank")
    jobs[0].signal(signal.SIGINT)
    for job in jobs:
        job.wait(130)
    assert "node rank 0" in jobs[1].err and "SIGINT" in jobs[1].err

    host = nodes.static(0, 2, "--rdzv-conf", "timeout=0.2").wait(125)
    assert "gave up after 200ms: 1 of 2 nodes; waiting for node rank 1" in host.err
    guest = nodes.static(1, 2, "--rdzv-conf", "timeout=1").wait(125)
    assert f"waiting for node rank 0 at 127.0.0.1:{nodes.port}: Connection refused" in guest.err


def test_nodes_that_disagree_are_told_what_differs_and_cost_the_job_nothing(nodes):
    jobs = [nodes.static(i, 2, "--rdzv-id", "a", env=TOKEN) for i in range(2)]
    nodes.world(*jobs)
    host = socket.gethostname()
    for count, args, env, words in [
        (2, ["--rdzv-id", "b"], TOKEN, f"--rdzv-id is b on {host} but a in the job"),
        (3, ["--rdzv-id", "a"], TOKEN, f"--nnodes is 3 on {host} but 2 in the job"),
        (2, ["--rdzv-id", "a", "--max-restarts", 1], TOKEN, "--max-restarts is 1 on"),
        (2, ["--rdzv-id", "a"], TOKEN, f"node rank 1 is taken by {host}"),
        (2, ["--rdzv-id", "a"], {}, "it has a token and this node has none"),
        (2, ["--rdzv-id", "a"], {"LAUNCH_TOKEN": "other"}, "its token differs"),
    ]:
        refused = nodes.static(1, count, *args, env=env).wait(125)
        assert words in refused.err and refused.err.count("\n") == 1 and not refused.out
    assert "--node-rank 0" in nodes.static(0, 2, env=TOKEN).wait(125).err
    nodes.finish(*jobs)
    assert "refused a node: --rdzv-id is b" in jobs[0].err
    assert len(ranks(jobs[0])) == 1


@pytest.mark.parametrize(
    "greeting, words",
    [
        (b"LAUNCH\x63\0", "it speaks protocol version 99"),
        (b"LAUNCH\2\0" + bytes(32), "it speaks protocol version 2"),  # as release 0.1.0 does
        (b"HTTP/1.1 400", "not a launcher"),
    ],
)
def test_another_release_or_program_on_the_port_is_named(nodes, greeting, words):
    with socket.create_server(("127.0.0.1", nodes.port)) as server:
        job = nodes.c10d(2)
        with server.accept()[0] as connection:
            connection.sendall(greeting)
            assert words in job.wait(125).err


def test_a_certificate_does_not_stand_in_for_the_token(nodes):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=127.0.0.1"
    nodes.launch.start_command("openssl", *request.split(), "-keyout", "k", "-out", "c").wait(0)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(nodes.folder / "c", nodes.folder / "k")
    with socket.create_server(("127.0.0.1", nodes.port)) as server:
        job = nodes.c10d(2, env={**TOKEN, "SSL_CERT_FILE": "c"})
        with server.accept()[0] as connection:
            connection.sendall(connection.recv(8, socket.MSG_WAITALL))  # its own greeting
            with pytest.raises(ssl.SSLError, match="UNKNOWN_CA"):
                tls.wrap_socket(connection, server_side=True)
        job.wait(125)


@pytest.mark.parametrize("count", [1, 2])
def test_openssl_is_loaded_only_for_several_nodes(nodes, count):
    program = ["--no-python", "sh", "-c", "cat /proc/$PPID/maps"]
    jobs = [nodes.static(i, count, program=program) for i in range(count)]
    for job in jobs:
        assert bool(re.search("libssl|launch-openssl", job.wait(0).out)) == (count > 1)


@pytest.mark.parametrize("env", [{}, TOKEN])
def test_garbage_and_idle_connections_cost_the_job_nothing(nodes, many_descriptors, env):
    noise = random.Random(1).randbytes(100_000)

    def frame(body, size=None):
        return struct.pack("<BBHIII", 2, 4, 0, 0, size or len(body), len(body)) + b"tell" + body

    # Far more connections than the first launcher may have descriptors.
    few_descriptors = ["prlimit", "--nofile=256:256"]
    where = ["--nnodes", 2, "--master-port", nodes.port]
    first = nodes.launch.start(*where, nodes.program, prefix=few_descriptors, env=env)
    with connect(nodes.port) as connection:
        connection.sendall(b"L")
        greeting = connection.recv(8, socket.MSG_WAITALL)
    with ExitStack() as idle:
        for i in range(900):
            start = [b"", b"LAU", greeting, b"\0", b"\0", b"\0"][i % 6]
            idle.enter_context(connect(nodes.port)).sendall(start)
        for garbage in [
            b"GET / HTTP/1.1\r\n\r\n",
            b"\5" + noise,
            greeting + noise,
            greeting + frame(b"", size=2**32 - 1),
            greeting + frame(noise[:500]),
            greeting + frame(b"\0\xff\xff\xff\xff\x0f"),
            greeting + frame(b"\x81" * 65_000),  # CBOR's lists, one within the other
            greeting + frame(b"\x7f" * 65_000),  # and its strings
        ]:
            with connect(nodes.port) as connection:
                try:
                    connection.sendall(garbage)
                    while connection.recv(4096):
                        pass
                except ConnectionError:
                    continue
        second = nodes.static(1, 2, env=env)
        nodes.world(first, second)
        nodes.finish(first, second)


def test_too_few_descriptors_for_the_nodes_is_said_at_once(nodes):
    where = ["--nnodes", 1000, "--master-port", nodes.port]
    job = nodes.launch.run(*where, nodes.program, prefix=["prlimit", "--nofile=256"], status=125)
    assert "must serve 1000 nodes, but may open only 256 files" in job.err


PAYLOADS = """
    import hashlib, os
    for name, path in sorted(os.environ.items()):
        if name.startswith("LAUNCH_PAYLOAD_"):
            print(name[15:], hashlib.sha256(open(path, "rb").read()).hexdigest())
"""


class Relay:
    """Forwards one port to another, as a NAT would, and keeps what passes."""

    def __init__(self, target):
        self.server = socket.create_server(("127.0.0.1", 0))
        self.port = self.server.getsockname()[1]
        self.seen = bytearray()
        threading.Thread(target=self._serve, args=[target], daemon=True).start()

    def _serve(self, target):
        with self.server, self.server.accept()[0] as near, connect(target) as far:
            back = threading.Thread(target=self._copy, args=[far, near], daemon=True)
            back.start()
            self._copy(near, far)
            back.join()

    def _copy(self, source, sink):
        while chunk := source.recv(1 << 16):
            self.seen += chunk
            sink.sendall(chunk)
        sink.shutdown(socket.SHUT_WR)


@pytest.mark.parametrize("via", ["memfd", "file"])
def test_with_a_token_payloads_reach_the_other_nodes(nodes, via):
    contents = {"BIG": b"plain text" + os.urandom(5 << 20), "EMPTY": b"", "OWN": b"first"}
    for name, content in {**contents, "other": b"second"}.items():
        (nodes.folder / name).write_bytes(content)
    (nodes.folder / "token").write_text(TOKEN["LAUNCH_TOKEN"] + "\n")
    program = ["--payload-via", via, nodes.launch.write(PAYLOADS)]
    given = [f"--payload={name}={name}" for name in contents]
    first = nodes.static(0, 2, *given, "--token-file", "token", program=program)
    relay = Relay(nodes.port)
    nodes.port = relay.port
    second = nodes.static(1, 2, "--payload", "OWN=other", program=program, env=TOKEN)

    def digests(held):
        return "".join(f"{name} {hashlib.sha256(held[name]).hexdigest()}\n" for name in held)

    assert first.wait(0).out == digests(contents)
    assert second.wait(0).out == digests({**contents, "OWN": b"second"})
    assert len(relay.seen) > 5 << 20
    assert b"plain text" not in relay.seen and b"s3cret" not in relay.seen


def test_without_a_token_no_payload_crosses(nodes):
    (nodes.folder / "data").write_bytes(os.urandom(100_000))
    program = [nodes.launch.write(PAYLOADS)]
    first = nodes.static(0, 2, "--payload", "DATA=data", program=program)
    relay = Relay(nodes.port)
    nodes.port = relay.port
    second = nodes.static(1, 2, program=program).wait(0)
    assert first.wait(0).out.startswith("DATA") and not second.out
    assert "without a token, no payload crosses" in second.err
    assert len(relay.seen) < 10_000


def test_without_a_token_launchers_talk_encrypted(nodes):
    first = nodes.static(0, 2)
    relay = Relay(nodes.port)
    nodes.port = relay.port
    second = nodes.static(1, 2)
    nodes.world(first, second)
    nodes.end_rank(1, 3)
    assert "last words of rank 1" in first.wait(3).err
    second.wait(3)
    assert relay.seen and b"last words" not in relay.seen and b"job-key" not in relay.seen


def test_the_token_appears_nowhere(nodes):
    program = ["--no-python", "sh", "-c", "env; exit 3"]
    env = {**TOKEN, "LAUNCH_DEBUG": "1"}
    jobs = [
        nodes.static(
            i, 2, "--report", f"{i}.json", "--log-dir", "logs", "-t3", program=program, env=env
        )
        for i in range(2)
    ]
    said = "".join(job.wait(3).out + job.err for job in jobs)
    said += nodes.static(0, 2, "--dry-run", "--json", env=env).wait(0).out
    said += "".join(path.read_text() for path in nodes.folder.rglob("*") if path.is_file())
    assert "WORLD_SIZE=2" in said and "s3cret" not in said


def test_kubeflows_variables_and_a_name_that_appears_late(nodes, hosts):
    name = "train-node-0-0.train"
    env = {"PET_NNODES": 2, "PET_NPROC_PER_NODE": 2, "PET_MASTER_ADDR": name}
    env["PET_MASTER_PORT"] = 29500
    jobs = [
        nodes.start(on=hosts[0], env={**env, "PET_NODE_RANK": 0}),
        nodes.start(on=hosts[1], env={**env, "JOB_COMPLETION_INDEX": 1}),
    ]
    jobs[1].wait_for(f"waiting for node rank 0 at {name}:29500: its name does not resolve")
    hosts[1].know({name: hosts[0].address})
    world = nodes.world(*jobs, size=4)
    assert {rank["MASTER_ADDR"] for rank in world} == {hosts[0].address}
    nodes.finish(*jobs)


@pytest.mark.parametrize("manifest", ["indexed-job", "jobset"])
def test_a_manifests_command_finds_its_first_pod(launch, manifest):
    path = ROOT / "configs" / "kubernetes" / f"{manifest}.yaml"
    *_, resource = yaml.safe_load_all(path.read_text())
    name, job = resource["metadata"]["name"], resource["spec"]
    first_pod = f"{name}-0"
    if manifest == "jobset":
        first_pod = f"{name}-{job['replicatedJobs'][0]['name']}-0-0"
        job = job["replicatedJobs"][0]["template"]["spec"]
    pod = job["template"]["spec"]
    launch.write("", "train.py")
    env = {"JOB_COMPLETION_INDEX": 3, "CUDA_VISIBLE_DEVICES": "0,1"}
    plan = launch.run("--dry-run", "--json", *pod["containers"][0]["command"][1:], env=env)
    rank = json.loads(plan.out)["ranks"][0]["env"]
    assert (rank["RANK"], rank["WORLD_SIZE"]) == ("6", str(2 * job["completions"]))
    assert rank["MASTER_ADDR"] == f"{first_pod}.{pod.get('subdomain', name)}"


@pytest.mark.parametrize("form", ["ipv4", "ipv6", "second address", "name of loopback"])
def test_the_node_that_has_the_address_hosts(nodes, hosts, form):
    host = hosts[1]
    for each in hosts:
        each.know({"head": "127.0.1.1" if each is host else host.address})
        each.shell("echo 1 >/proc/sys/net/ipv4/ip_nonlocal_bind")
    host.shell("ip address add 10.77.0.99/24 dev eth0")
    require(form != "ipv6" or os.path.exists("/proc/net/if_inet6"), "this kernel has no IPv6")
    endpoint, address = {
        "ipv4": (host.address, host.address),
        "ipv6": (f"[{host.address6}]", host.address6),
        "second address": ("10.77.0.99", "10.77.0.99"),
        "name of loopback": ("head", host.address),
    }[form]
    jobs = [nodes.c10d(3, host=endpoint, on=each) for each in hosts]
    world = nodes.world(*jobs)
    assert column(world, "RANK") == "1 0 2"
    assert {rank["MASTER_ADDR"] for rank in world} == {address}
    nodes.finish(*jobs)


def test_local_addr_is_the_ranks_master_addr(nodes, hosts):
    jobs = [
        nodes.c10d(2, "--local-addr", each.name, host=hosts[0].address, on=each)
        for each in hosts[:2]
    ]
    assert column(nodes.world(*jobs), "MASTER_ADDR") == "node0 node0"
    nodes.finish(*jobs)


def test_a_second_node_rank_0_on_another_host_is_told(nodes, hosts):
    first, second = [nodes.start("--nnodes", 2, "--master-addr", "node0", on=h) for h in hosts[:2]]
    assert "node rank 0 is taken by node0" in second.wait(125).err
    second = nodes.start("--nnodes", 2, "--master-addr", "node0", "--node-rank", 1, on=hosts[1])
    nodes.world(first, second)
    nodes.finish(first, second)
