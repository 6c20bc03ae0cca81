"""Trains a student on the samples of serve.py, and waits for that server whenever it is away."""

import argparse
import gc
import http.client
import json
import time
import urllib.request

import torch
import torch.distributed as dist
from serve import make_model
from torch.nn.parallel import DistributedDataParallel


def sample(server: str, count: int) -> torch.Tensor:
    # No limit is needed: if the server cannot be restarted, launch ends the job.
    while True:
        try:
            with urllib.request.urlopen(f"http://{server}/sample?count={count}") as response:
                return torch.tensor(json.load(response))
        except (OSError, ValueError, http.client.HTTPException):
            time.sleep(0.2)


def train(server: str, steps: int) -> None:
    model = DistributedDataParallel(make_model(seed=1))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for step in range(1, steps + 1):
        tokens = sample(server, 16)
        loss = model(tokens, labels=tokens).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if dist.get_rank() == 0 and (step == 1 or step % 10 == 0):
            print(f"step {step}: loss {loss.item():.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", required=True, help="HOST:PORT")
    parser.add_argument("--steps", type=int, default=80)
    args = parser.parse_args()
    dist.init_process_group("gloo")
    train(args.server, args.steps)
    gc.collect()  # gloo may abort at exit if the model outlives its group
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
