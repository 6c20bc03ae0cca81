"""What the options for many nodes do in a job of one."""

import os

import multinode
import pytest
from harness import free_port, require

hosts = multinode.hosts  # fixture

C10D = "--nnodes 1 --rdzv-backend c10d --rdzv-endpoint"


@pytest.mark.parametrize(
    "options",
    [
        f"{C10D} localhost:0",
        f"{C10D} 127.0.0.1:29400 --rdzv-id 7 --node-rank 0",
        "--master-addr node0.cluster --local-addr 127.0.0.1",
        "--standalone --nnodes 1",
    ],
)
def test_options_that_name_this_node_are_met_in_silence(launch, hosts, options):
    job = launch.run(*options.split(), "printenv", "MASTER_ADDR", prefix=hosts[0].enter)
    assert (job.out, job.err) == ("127.0.0.1\n", "")


@pytest.mark.parametrize(
    "options, unused",
    [
        (f"{C10D} head.invalid --rdzv-conf timeout=5", "--rdzv-endpoint, --rdzv-conf have"),
        (f"{C10D} localhost --master-port 7", "--master-port has"),
        ("--master-addr head.invalid", "--master-addr has"),
        ("--local-addr head.invalid", "--local-addr has"),
        ("--rdzv-backend etcd", "--rdzv-backend has"),
        ("--rdzv-id 7", "--rdzv-id has"),
        ("--token-file token", "--token-file has"),
        ("--standalone --nnodes 1:2 --node-rank 1", "--nnodes, --node-rank have"),
    ],
)
def test_options_without_effect_are_named(launch, hosts, options, unused):
    launch.write("secret", "token")
    alone = {"prefix": hosts[0].enter}  # where looking a name up asks nobody
    line = f"launch: this job has one node and meets no other, so {unused} no effect\n"
    assert launch.run(*options.split(), "true", **alone).err == line
    assert launch.run("--dry-run", *options.split(), "true", **alone).err == line


def test_preload_neither_repeats_a_warning_nor_drains_a_tokens_pipe(launch):
    piped = ["bash", "-c", 'exec "$0" --token-file <(echo secret) "$@"']
    assert launch.run("--preload", launch.write(""), prefix=piped).err.count("no effect") == 1


@pytest.mark.parametrize(
    "option, value",
    [
        ("--rdzv-endpoint", "a:b"),
        ("--rdzv-conf", "timeout=soon"),
        ("--token-file", "missing"),
    ],
)
def test_a_slip_is_refused_as_it_is_on_many_nodes(launch, option, value):
    alone = launch.run(option, value, "true", status=2)
    for dry in [], ["--dry-run"]:
        assert launch.run(*dry, "--nnodes", 2, option, value, "true", status=2).err == alone.err


def test_no_name_has_to_resolve_and_ipv6_is_enough(launch, hosts):
    require(os.path.exists("/proc/net/if_inet6"), "this kernel has no IPv6")
    hosts[0].hosts_file.write_text("")
    hosts[0].shell("ip -4 address flush dev lo; ip -4 address flush dev eth0")
    script = launch.write("""
        import os, socket
        place = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        socket.create_connection(place).close()
        print(*place)
    """)
    port = free_port()
    for options in ["--master-port", port], ["--rdzv-endpoint", f"[::1]:{port}"]:
        job = launch.run(*options, script, prefix=hosts[0].enter)
        assert (job.out, job.err) == (f"::1 {port}\n", "")
