"""keep() and restore() beside a plain copy, torch.save and DLRover; and the copy to a peer."""

import datetime
import json
import multiprocessing
import os
import re
import socket
import ssl
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import LAUNCH, PEERS, ROOT, print_table

SIZES_MIB = (256, 2560)
os.environ["PYTHONPATH"] = f"{ROOT / 'lib/python'}:{PEERS}"

# Each way in turn, again and again; the first rounds only make the pages exist.
MEASURE = """
import json, os, statistics, sys, time
import torch
import ranklaunch

state = {f"layer{i}": torch.ones(int(sys.argv[1]) * 1024) for i in range(256)}
model = {name: torch.zeros_like(tensor) for name, tensor in state.items()}

def load(source):
    for name, tensor in model.items():
        tensor.copy_(source[name])

def measure(**ways):
    times = {name: [] for name in ways}
    for step in range(1, 11):
        for name, way in ways.items():
            start = time.perf_counter()
            way(step)
            times[name].append(time.perf_counter() - start)
    copy = statistics.median(times["copy"][3:])
    result = {name: (t := statistics.median(all[3:]), t / copy) for name, all in times.items()}
    print("result", json.dumps(result), flush=True)

def copy(_):
    load(state)

if sys.argv[2] == "dlrover":
    from dlrover.trainer.torch.flash_checkpoint.ddp import DdpCheckpointer, StorageType
    torch.distributed.init_process_group("gloo")
    saver = DdpCheckpointer("/dev/shm/dlrover")
    def save(step):
        saver.save_checkpoint(step, state, storage_type=StorageType.MEMORY)
    measure(copy=copy, dlrover_save=save, dlrover_load=lambda _: load(saver.load_checkpoint()))
    os._exit(0)
elif sys.argv[2] == "torch":
    measure(copy=copy, torch_save=lambda _: torch.save(state, "/dev/shm/state.pt"))
elif os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
    measure(copy=copy, keep=lambda step: ranklaunch.keep(step, state))
    sys.exit(1)
else:
    measure(copy=copy, restore=lambda _: load(ranklaunch.restore()[1]))
"""

# The pauses let each copy run alone.
KEEP_SLOWLY = """
import sys, time
import numpy, ranklaunch
state = numpy.ones(int(sys.argv[1]) << 20, "uint8")
for step in range(1, 100):
    ranklaunch.keep(step, state)
    time.sleep(0.2 + int(sys.argv[1]) / 500)
"""

# DLRover leaves a server process and shared memory behind.
ISOLATED = ["unshare", "--pid", "--fork", "--mount-proc", "sh", "-c"]
ISOLATED += ['mount -t tmpfs none /dev/shm && "$@"', "sh"]


def in_memory(folder: Path, mib: int) -> dict[str, tuple[float, float]]:
    """Seconds, and the ratio to the plain copy in the same process."""
    script = folder / "measure.py"
    script.write_text(MEASURE)
    results = {}
    for way in "torch", "dlrover", "launch":
        options = ["--max-restarts=1", "--threads=1", "--linger=0"]
        command = [*ISOLATED, *LAUNCH, *options, str(script), str(mib), way]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        for line in re.findall(r"^result (.*)", output, re.MULTILINE):
            results.update(json.loads(line))
    return results


def copy_to_peer(folder: Path, mib: int) -> float:
    """Two nodes copy each other's state at once."""
    script = folder / "slowly.py"
    script.write_text(KEEP_SLOWLY)
    env = {**os.environ, "LAUNCH_TOKEN": "a" * 64, "LAUNCH_DEBUG": "1"}
    command = [*LAUNCH, "--nnodes=2", "--master-addr=127.0.0.1", "--master-port=29511"]
    first, second = (
        subprocess.Popen(
            [*command, f"--node-rank={node}", str(script), str(mib)], env=env, stderr=to, text=True
        )
        for node, to in enumerate([subprocess.PIPE, subprocess.DEVNULL])
    )
    moments: list[datetime.datetime] = []
    assert first.stderr
    while len(moments) < 12 and (line := first.stderr.readline()):
        if found := re.match(r"launch: (\S+) step \d+ is (being )?copied", line):
            moments.append(datetime.datetime.strptime(found[1], "%H:%M:%S.%f"))
    for node in first, second:
        node.terminate()
    first.communicate()
    second.wait()
    # The first two copies also make their memory exist.
    return statistics.median((moments[i + 1] - moments[i]).total_seconds() for i in (4, 6, 8, 10))


def send_over_tls(connection: socket.socket, certificate: Path, mib: int) -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    data = b"x" * (mib << 20)
    with context.wrap_socket(connection, server_side=True) as secure:
        while secure.recv(1):
            secure.sendall(data)


def receive_over_tls(certificate: Path, mib: int) -> float:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        near, far = socket.create_connection(listener.getsockname()), listener.accept()[0]
    if (sender := os.fork()) == 0:
        near.close()
        send_over_tls(far, certificate, mib)
        os._exit(0)
    context = ssl.create_default_context(cafile=certificate)
    room, times = memoryview(bytearray(mib << 20)), []
    with far, context.wrap_socket(near, server_hostname="peer") as secure:
        for _ in range(5):
            start, filled = time.perf_counter(), 0
            secure.send(b"?")
            while filled < len(room):
                filled += secure.recv_into(room[filled:])
            times.append(time.perf_counter() - start)
    os.waitpid(sender, 0)
    return statistics.median(times[1:])


def bare_tls(folder: Path, mib: int) -> float:
    """Two streams at once, as between the two nodes."""
    pem = folder / "peer.pem"
    request = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=peer"]
    subprocess.run([*request, "-keyout", pem, "-out", pem], check=True, capture_output=True)
    with multiprocessing.Pool(2) as pool:
        return statistics.mean(pool.starmap(receive_over_tls, [(pem, mib)] * 2))


def main() -> None:
    names = {
        "copy": "a plain copy",
        "keep": "`keep`",
        "restore": "`restore`, and into the model",
        "dlrover_save": "DLRover, to memory",
        "dlrover_load": "DLRover, back into the model",
        "torch_save": "`torch.save` to /dev/shm",
    }
    sizes = [int(word) for word in sys.argv[1:]] or SIZES_MIB
    with tempfile.TemporaryDirectory() as folder:
        results = [in_memory(Path(folder), mib) for mib in sizes]
        rows = [
            [title, *(f"{one[name][0] * 1000:,.0f} ms ({one[name][1]:.2f}x)" for one in results)]
            for name, title in names.items()
        ]
        print_table("Kept state, in 256 tensors", ["", *(f"{mib:,} MiB" for mib in sizes)], rows)
        rows = []
        # Two nodes' share of the larger size would be 30 GiB, on one machine.
        for mib in 256, 1024:
            bare, ours = bare_tls(Path(folder), mib), copy_to_peer(Path(folder), mib)
            speeds = [f"{mib / bare:,.0f} MiB/s", f"{mib / ours:,.0f} MiB/s ({bare / ours:.0%})"]
            rows.append([f"{mib:,} MiB", *speeds])
        print_table("The copy to a peer, each way", ["", "a bare TLS socket", "launch"], rows)


if __name__ == "__main__":
    main()
