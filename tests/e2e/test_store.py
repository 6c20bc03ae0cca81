"""The launcher's TCPStore, through real clients and raw sockets."""

import socket
import struct
from pathlib import Path

import pytest
from harness import PATIENCE

from scripts import rank_script

HELLO = b"\x00" + struct.pack("I", 0x3C85F7CE)

# The same calls go to our server and to torch's own, and must give the same answers.
OPERATIONS = """
import os, threading
from datetime import timedelta
import torch.distributed as dist

def exercise(port):
    connect = lambda: dist.TCPStore("127.0.0.1", port, timeout=timedelta(seconds=120))
    store, seen = connect(), []
    def meanwhile(action):
        thread = threading.Thread(target=lambda: action(connect()))
        thread.start()
        return thread
    store.set("a", "1"); store.append("a", "2"); store.append("new", b"\\0\\xff")
    store.set("big", b"x" * (8 << 20)); store.set("empty", "")
    store.multi_set(["m1", "m2"], ["x", "y"])
    seen += [store.get("a"), store.get("new"), len(store.get("big")), store.get("empty")]
    seen += [store.multi_get(["m2", "a"]), store.add("n", 5), store.add("n", -7), store.get("n")]
    seen += [store.add("a", 1), store.check(["a", "n"]), store.check(["a", "nope"])]
    for key, expected in [("c", ""), ("c", "wrong"), ("c", "new"), ("absent", "old")]:
        seen.append(store.compare_set(key, expected, "new" if not expected else "newer"))
    seen += [store.delete_key("m1"), store.delete_key("m1"), store.num_keys()]
    seen.append(sorted(store.list_keys()))
    try:
        store.wait(["never"], timedelta(milliseconds=20))
    except dist.DistStoreError:
        seen.append("timed out")
    thread = meanwhile(lambda other: other.multi_set(["w1", "w2"], ["1", "2"]))
    store.wait(["w1", "w2", "w1"][:2]); thread.join()
    store.queue_push("q", "first"); store.queue_push("q", "second")
    seen += [store.queue_len("q"), store.check(["q"]), store.queue_pop("q"), store.queue_pop("q")]
    try:
        store.queue_pop("q", block=False)
    except dist.QueueEmptyError:
        seen.append("empty")
    thread = meanwhile(lambda other: other.queue_push("q", "late"))
    seen.append(store.queue_pop("q")); thread.join()
    thread = meanwhile(lambda other: other.barrier("b", 2))
    store.barrier("b", 2); thread.join()
    store.barrier("b", 2)
    return seen + [store.get("b"), store.clone().get("a")]

import socket
listener = socket.create_server(("127.0.0.1", 0))
port = listener.getsockname()[1]
theirs = dist.TCPStore("127.0.0.1", port, is_master=True, master_listen_fd=listener.detach())
ours, expected = exercise(int(os.environ["MASTER_PORT"])), exercise(port)
assert ours == expected, (ours, expected)
print(len(ours), "answers agree")
"""


def field(data):
    return struct.pack("Q", len(data)) + data


@pytest.fixture
def port(launch):
    job = launch.start("sh", "-c", "echo $MASTER_PORT; exec sleep 1000").wait_for("\n")
    launch.store_job = job
    yield int(job.out)
    job.signal(15).wait(143)


def connect(port, first=HELLO):
    client = socket.create_connection(("127.0.0.1", port), PATIENCE)
    client.sendall(first)
    return client


def receive(client, size):
    with client.makefile("rb", buffering=0) as stream:
        data = b""
        while len(data) < size and (more := stream.read(size - len(data))):
            data += more
    return data


def is_dropped(client):
    try:
        return client.recv(1) == b""
    except ConnectionResetError:
        return True


def assert_serves(port):
    with connect(port, HELLO + b"\x0dping") as client:
        assert receive(client, 4) == b"ping"


def test_every_operation_answers_as_torchs_own_server_does(launch):
    assert "answers agree" in launch.run(launch.write(OPERATIONS)).out


def test_one_node_listens_on_loopback_alone(port):
    tables = Path("/proc/net/tcp").read_text() + Path("/proc/net/tcp6").read_text()
    rows = [line.split() for line in tables.splitlines()]
    listening = [row[1] for row in rows if row[3] == "0A" and row[1].endswith(f":{port:04X}")]
    assert listening == [f"0100007F:{port:04X}"]


@pytest.mark.parametrize(
    "garbage",
    [
        b"GET / HTTP/1.1\r\n\r\n",
        b"\x00\xde\xad\xbe\xef\xde\xad\xbe\xef",
        HELLO + b"\x63",
        HELLO + b"\x03" + struct.pack("Q", 8193),
        HELLO + b"\x01" + field(b"k") + struct.pack("Q", 1 << 62),
        HELLO + b"\x06" + struct.pack("Q", 1 << 40),
        HELLO
        + b"\x01"
        + field(b"k")
        + field(b"text")
        + b"\x04"
        + field(b"k")
        + struct.pack("q", 1),
    ],
)
def test_bad_traffic_drops_that_connection_alone(port, garbage):
    with connect(port, HELLO + b"\x06" + struct.pack("Q", 1) + field(b"go")) as waiting:
        with connect(port, garbage) as bad:
            assert is_dropped(bad)
        with connect(port, HELLO + b"\x01" + field(b"go") + field(b"")):
            assert receive(waiting, 1) == b"\x00"


def test_slow_clients_hold_up_nobody(port):
    value = b"v" * (4 << 20)
    with connect(port, HELLO + b"\x01\x05\x00") as halfway, connect(port) as deaf:
        deaf.sendall(b"\x01" + field(b"k") + field(value) + (b"\x03" + field(b"k")) * 5)
        assert_serves(port)
        assert receive(deaf, 5 * len(field(value))) == field(value) * 5
        halfway.sendall(b"\x00" * 6 + b"hello" + field(b"x") + b"\x03" + field(b"hello"))
        assert receive(halfway, 9) == field(b"x")


def test_clients_from_before_the_handshake(launch, port):
    with connect(port, b"\x00" + field(b"k") + field(b"old") + b"\x02" + field(b"k")) as client:
        assert receive(client, 11) == field(b"old")
        client.sendall(b"\x08" + field(b"k"))
        assert is_dropped(client)
    launch.store_job.wait_for("--store rank0")


def test_the_port_can_be_left_to_rank_0(launch):
    script = rank_script(
        launch,
        """
        import socket
        assert os.environ["TORCHELASTIC_USE_AGENT_STORE"] == "False"
        socket.create_server(("127.0.0.1", int(os.environ["MASTER_PORT"])))
    """,
    )
    launch.run("--store", "rank0", script)


def test_each_attempt_gets_an_empty_store(launch):
    script = rank_script(
        launch,
        f"""
        import socket
        client = socket.create_connection((os.environ["MASTER_ADDR"], os.environ["MASTER_PORT"]))
        client.sendall({HELLO + bytes([7])!r})
        print(client.recv(8)[0])
        client.sendall({bytes([4]) + field(b"k") + struct.pack("q", 1)!r})
        client.recv(8)
        sys.exit(attempt == 0)
    """,
    )
    assert launch.run("--max-restarts", 1, script).out == "0\n0\n"


def test_the_store_has_a_limit_and_says_so(launch):
    script = launch.write("""
        import os, socket, struct
        place = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        field = lambda data: struct.pack("Q", len(data)) + data
        hello = b"\\0" + struct.pack("I", 0x3C85F7CE)
        greedy, other = socket.create_connection(place), socket.create_connection(place)
        try:
            greedy.sendall(hello)
            for key in range(80):
                greedy.sendall(b"\\1" + field(b"%d" % key) + field(bytes(8 << 20)))
        except ConnectionError:
            other.sendall(hello + b"\\7")
            print(*struct.unpack("q", other.recv(8)))
    """)
    job = launch.run(script)
    assert job.out == "63\n"
    assert "its limit of 512 MiB" in job.err and "--store rank0" in job.err
