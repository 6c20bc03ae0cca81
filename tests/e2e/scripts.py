"""Pieces of rank scripts that several tests use."""

import textwrap

PRELUDE = """\
import os, signal, sys, time
from pathlib import Path
rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])

def wait_for_file(name):
    while not os.path.exists(name):
        time.sleep(0.005)

def meet(name="met"):
    Path(f"{name}.{attempt}.{rank}").touch()
    for other in range(world):
        wait_for_file(f"{name}.{attempt}.{other}")

def forever():
    while True:
        time.sleep(1000)

"""

GLOO = """\
import torch
import torch.distributed as dist
dist.init_process_group("gloo")

"""


def rank_script(launch, body, gloo=False, name="job.py"):
    return launch.write(PRELUDE + (GLOO if gloo else "") + textwrap.dedent(body), name)
