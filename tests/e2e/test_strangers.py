"""What those who are no part of a job can do to it, when it has no token."""

import json
import os
import signal
import sys

import multinode
import pytest
from harness import LAUNCH, free_port, require
from multinode import ranks

nodes, hosts = multinode.nodes, multinode.hosts  # fixtures

TOKEN = {"LAUNCH_TOKEN": "s3cret-of-this-test"}


@pytest.mark.parametrize("env", [{}, TOKEN])
def test_a_spare_reads_stacks_and_last_lines_only_with_a_token(nodes, env):
    jobs = [nodes.c10d(2, env=env) for _ in range(2)]
    nodes.world(*jobs)
    spare = nodes.c10d(2, "--report", "spare.json", env=env).wait_for("waiting as a spare")
    assert ("rank.py" in nodes.launch.run("ctl", "stacks", spare.pid).out) == bool(env)
    nodes.end_rank(1, 7)
    assert [job.wait().status for job in [*jobs, spare]] == [7, 7, 7]
    heard = spare.err + (nodes.folder / "spare.json").read_text()
    assert ("last words" in heard) == bool(env)


@pytest.mark.parametrize("env", [{}, TOKEN])
def test_a_spare_stops_the_job_only_with_a_token(nodes, env):
    jobs = [nodes.c10d(2, env=env) for _ in range(2)]
    nodes.world(*jobs)
    spare = nodes.c10d(2, env=env).wait_for("waiting as a spare")
    nodes.launch.run("ctl", "stop", spare.pid)
    assert ("it stops alone" in spare.wait(143).err) == (not env)
    if env:
        assert [job.wait().status for job in jobs] == [143, 143]
    else:
        nodes.finish(*jobs)
        assert [len(ranks(job)) for job in jobs] == [1, 1]


def test_a_launcher_that_has_only_connected_cannot_end_the_wait(nodes):
    patient = ["--rdzv-conf", "replace_timeout=0"]
    first = nodes.static(0, 3, *patient)
    nodes.static(1, 3, *patient).wait_for("2 of 3 nodes").signal(signal.SIGINT).wait(130)
    others = [nodes.static(i, 3, *patient) for i in (1, 2)]
    nodes.world(first, *others)
    nodes.finish(first, *others)


def test_spares_cannot_use_up_the_first_nodes_descriptors(nodes):
    where = ["--nnodes", 2, "--rdzv-backend", "c10d", "--rdzv-endpoint", f"127.0.0.1:{nodes.port}"]
    few_descriptors = ["prlimit", "--nofile=96"]
    first = nodes.launch.start(
        *where, "--rdzv-conf=is_host=1", nodes.program, prefix=few_descriptors
    )
    second = nodes.c10d(2, conf="is_host=0")
    nodes.world(first, second)
    spares = [nodes.c10d(2).wait_for("waiting as a spare") for _ in range(96 // 8)]
    assert "no room for more spares" in nodes.c10d(2).wait(125).err
    nodes.finish(first, second, *spares)


def test_another_program_is_not_taken_for_a_spare(nodes):
    jobs = [nodes.c10d(2) for _ in range(2)]
    nodes.world(*jobs)
    assert "its own --rdzv-id" in nodes.c10d(2, program=["true"]).wait(125).err
    nodes.finish(*jobs)


def test_a_role_gets_the_jobs_key_but_no_payload_crosses_under_it(nodes):
    (nodes.folder / "data").write_text("private")
    for name, own in ("first", {"payload": "data=data"}), ("second", {}):
        role = {"command": [str(nodes.program)], "nodes": "0-1", **own}
        (nodes.folder / f"{name}.json").write_text(json.dumps({"roles": {"train": role}}))
    first = nodes.static(0, 2, program=["--config", "first.json"])
    second = nodes.static(1, 2, program=["--config", "second.json"])
    first.wait_for("up {")
    second.wait_for("up {")
    assert "LAUNCH_PAYLOAD_DATA" in first.out and "LAUNCH_PAYLOAD_DATA" not in second.out
    assert "job-key" not in first.out + second.out
    nodes.finish(first, second)


# Under a scheduler.


def task(nodes, host, index, *args, names="node[0-1]", env=None):
    """Starts a launcher with the variables that srun gives to one of two tasks."""
    step = {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "SLURM_STEP_NODELIST": names}
    step.update(SLURM_NNODES=2, SLURM_NTASKS=2, SLURM_NODEID=index, SLURM_PROCID=index)
    return nodes.start("--master-port", nodes.port, *args, on=host, env={**step, **(env or {})})


@pytest.mark.parametrize("network", ["the scheduler's", "another"])
def test_only_the_schedulers_hosts_join_whatever_others_call_themselves(nodes, hosts, network):
    for number, host in enumerate(hosts, 1):
        host.shell(f"ip address add 10.88.0.{number}/24 dev eth0")
    where = ["--master-addr", "10.88.0.1" if network == "another" else "node0"]
    first = task(nodes, hosts[0], 0, *where)
    hosts[2].shell("echo node1 >/proc/sys/kernel/hostname")
    by_hand = ["--nnodes", 2, "--node-rank", 1, "--rdzv-id", "7.0", "--master-port", nodes.port]
    for outsider in [
        task(nodes, hosts[2], 1, *where),
        task(nodes, hosts[2], 1, *where, names="node[0,2]"),
        nodes.start(*by_hand, *where, on=hosts[2]),
    ]:
        assert "not found among the hosts that the scheduler gave" in outsider.wait(125).err
    second = task(nodes, hosts[1], 1, *where)
    nodes.world(first, second)
    nodes.finish(first, second)
    assert "cannot check" not in first.err and second.err == ""


@pytest.mark.parametrize("names", [{}, {"node1": "10.99.0.2"}], ids=["no address", "no route"])
def test_a_node_that_cannot_be_checked_is_let_in_with_a_line(nodes, hosts, names):
    hosts[0].know(names)
    jobs = [task(nodes, hosts[i], i, "--master-addr", hosts[0].address) for i in range(2)]
    nodes.world(*jobs)
    nodes.finish(*jobs)
    assert "cannot check that the launcher at 10.77.0.2 is on node1" in jobs[0].err


@pytest.mark.parametrize(
    "options, env", [("", TOKEN), ("--rdzv-backend c10d --rdzv-endpoint node0", {})]
)
def test_a_token_or_an_endpoint_of_ones_own_admits_other_hosts(nodes, hosts, options, env):
    jobs = [task(nodes, hosts[2 * i], i, *options.split(), env=env) for i in range(2)]
    nodes.world(*jobs)
    nodes.finish(*jobs)


# The store of one node.

NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]

# It adds 1 to a key and prints the sum. Another user may be unable to read our interpreter, so it
# changes its user itself.
ADD = """
    import encodings.idna, os, socket, struct, sys
    address, port, user, *leaves = sys.argv[1:]
    os.setuid(int(user))
    with socket.create_connection((address, int(port))) as store:
        try:
            store.sendall(struct.pack("=BIBQ1sq", 0, 0x3C85F7CE, 4, 1, b"k", 1))
            answer = b"" if leaves else store.recv(8)
        except ConnectionError:
            answer = b""
    print(struct.unpack("q", answer)[0] if answer else "refused")
"""


def add(launch, host, *args):
    script = launch.write(ADD, "add.py")
    return launch.start_command(*host.enter, sys.executable, script, *args).wait(0).out.strip()


@pytest.mark.parametrize("address", ["127.0.0.1", "10.77.0.1", "::1", "fd77::1"])
def test_the_store_of_one_node_serves_only_its_user(nodes, hosts, address):
    require(":" not in address or os.path.exists("/proc/net/if_inet6"), "this kernel has no IPv6")
    launch, place = nodes.launch, (address, nodes.port)
    job = nodes.start("--master-addr", address, "--master-port", nodes.port, on=hosts[0])
    nodes.world(job)
    assert add(launch, hosts[0], *place, 65534) == "refused"
    job.wait_for("which belongs to user 65534")
    # A socket that has been closed passes for root's.
    multinode.signal_node(job, signal.SIGSTOP)
    add(launch, hosts[0], *place, 65534, "and leave")
    multinode.signal_node(job, signal.SIGCONT)
    if address not in ("127.0.0.1", "::1"):
        assert add(launch, hosts[1], *place, 65533) == "refused"
    assert add(launch, hosts[0], *place, 0) == "1"
    nodes.finish(job)


def test_so_does_that_of_several_launchers_on_loopback(nodes, hosts):
    jobs = [nodes.static(i, 2, on=hosts[0]) for i in range(2)]
    nodes.world(*jobs)
    sums = [add(nodes.launch, hosts[0], "127.0.0.1", nodes.port, user) for user in (65534, 0)]
    assert sums == ["refused", "1"]
    nodes.finish(*jobs)


def test_an_ordinary_users_store_serves_that_user_and_root(launch, hosts):
    port = free_port()
    # Through a descriptor, since that user may be unable to enter our folders.
    with open(LAUNCH, "rb") as program:
        job = launch.start_command(
            *hosts[0].enter, *NOBODY, f"/proc/self/fd/{program.fileno()}", "--master-port", port,
            "--history=none", "/bin/sh", "-c", "echo up; exec /bin/sleep 1000",
            env={"TMPDIR": None}, cwd="/", pass_fds=[program.fileno()],
        ).wait_for("up")  # fmt: skip
    sums = [add(launch, hosts[0], "127.0.0.1", port, user) for user in (65533, 65534, 0)]
    assert sums == ["refused", "1", "2"]
    job.signal(signal.SIGTERM).wait(143)


@pytest.mark.parametrize("network", ["the launcher's", "its own"])
def test_a_rank_that_runs_as_another_user_is_served(launch, hosts, network):
    port = free_port()
    container = hosts[1].enter if network == "its own" else []
    rank = [*container, sys.executable, launch.write(ADD), hosts[0].address, port, 65534]
    where = ["--master-addr", hosts[0].address, "--master-port", port]
    job = launch.run(*where, "--no-python", *rank, prefix=hosts[0].enter)
    assert (job.out, job.err) == ("1\n", "")


# It forbids netlink sockets, through which the kernel names owners, and runs its arguments.
SANDBOX = """
    import ctypes, os, struct, sys
    socket_call = {"x86_64": 41, "aarch64": 198}[os.uname().machine]
    load, jump_if, leave, netlink, refuse, allow = 0x20, 0x15, 0x06, 16, 0x50001, 0x7FFF0000
    rules = [(load, 0, 0, 0), (jump_if, 0, 3, socket_call), (load, 0, 0, 16)]
    rules += [(jump_if, 0, 1, netlink), (leave, 0, 0, refuse), (leave, 0, 0, allow)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    program = struct.pack("HP", len(rules), ctypes.addressof(code))
    assert ctypes.CDLL(None).prctl(22, ctypes.c_long(2), program) == 0  # PR_SET_SECCOMP
    os.execv(sys.argv[1], sys.argv[1:])
"""


def test_a_sandbox_that_hides_owners_does_not_break_the_job(launch, hosts):
    port = free_port()
    sandbox = [*hosts[0].enter, sys.executable, launch.write(SANDBOX, "sandbox.py")]
    job = launch.run("--master-port", port, launch.write(ADD), "127.0.0.1", port, 0, prefix=sandbox)
    assert (job.out, job.err) == ("1\n", "")
