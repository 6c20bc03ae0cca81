"""The GPUs to test on: this machine's, or else CPUs behind the stand-in driver."""

import functools
import json
import shlex
import subprocess
import sys
from typing import NamedTuple

from machines import drivers, uuid

MOST_RANKS = 8
UNLISTED = "a GPU that nvidia-smi does not list"

LIST_WITH_CUDA = """
import json, torch
count = torch.cuda.device_count() if torch.cuda.is_available() else 0
print(json.dumps([f"GPU-{torch.cuda.get_device_properties(i).uuid}" for i in range(count)]))
"""

# What every script starts with. `device` is the rank's GPU, and `identity()` that GPU's UUID.
PREAMBLE = """
import os, sys, time
import torch
import torch.distributed as dist

rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
index = int(os.environ.get("LAUNCH_DEVICE", 0))
on_gpu = "STAND_IN_GPUS" not in os.environ
device = torch.device("cuda", index) if on_gpu else torch.device("cpu")

def identity():
    if on_gpu:
        return f"GPU-{torch.cuda.get_device_properties(index).uuid}"
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")
    return os.environ["STAND_IN_GPUS"].splitlines()[int(visible[index])].split()[0]

def join():
    if on_gpu:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpu else "gloo")
"""


class Gpu(NamedTuple):
    uuid: str
    model: str
    driver: str


@functools.cache
def real_gpus():
    """In CUDA's order, as nvidia-smi describes them."""
    uuids = json.loads(subprocess.check_output([sys.executable, "-c", LIST_WITH_CUDA]))
    if not uuids:
        return []
    query = ["nvidia-smi", "--query-gpu=uuid,name,driver_version", "--format=csv,noheader"]
    listed = subprocess.getoutput(shlex.join(query)).splitlines()
    rows = {line.split(", ")[0]: line.split(", ") for line in listed}
    # The test of discovery fails for a GPU that it does not list, and the others still run.
    return [Gpu(*rows.get(one, [one, UNLISTED, "unknown"])) for one in uuids]


class Hardware:
    def __init__(self, launch):
        self.launch = launch
        self.is_real = bool(real_gpus())
        self.gpus = real_gpus() or [Gpu(uuid(bus), "H100", "0.0") for bus in (1, 2)]
        self.env = {} if self.is_real else drivers(launch, (1, "H100", 0), (2, "H100", 0))
        self.gpus_used = min(len(self.gpus), MOST_RANKS)
        self.ranks = max(self.gpus_used, 2)
        self.options = ["--nproc", self.ranks]
        if self.ranks > self.gpus_used:
            # NCCL lets two ranks share a GPU if it takes them for two hosts.
            self.options += ["--env", "NCCL_HOSTID=host${rank}"]
            self.env |= {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": 1}

    def start(self, *args, **variables):
        return self.launch.start(*args, env={**self.env, **variables})

    def script(self, body):
        path = self.launch.write(body)
        path.write_text(PREAMBLE + path.read_text())
        return path

    def run(self, body, *args, status=0):
        """On a rank for each GPU, and two at least. Returns the job, with its `report`."""
        options = [*self.options, "--report", "report.json", *args]
        job = self.start(*options, self.script(body)).wait(status)
        job.report = json.loads((self.launch.folder / "report.json").read_text())
        return job
