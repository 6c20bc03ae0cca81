"""Trains a small classifier with DistributedDataParallel, on data that it generates.

    launch --nproc 4 --max-restarts 3 --standby train.py

After a restart it goes on from its last step, and ends with the same weights as a run that was
never disturbed. For that it needs the `ranklaunch` package, or else --checkpoint. It runs unchanged
under torchrun.
"""

import argparse
import gc
import hashlib
import os
from pathlib import Path
from typing import Any, Optional

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

try:
    import ranklaunch
except ImportError:
    ranklaunch = None  # type: ignore[assignment]

FEATURES, CLASSES, BATCH = 32, 8, 64


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--lr", type=float, default=0.05)
    parser.add_argument("--checkpoint", type=Path, help="save here, and resume from here")
    parser.add_argument("--save-every", type=int, default=20)
    parser.add_argument("--log-every", type=int, default=20)
    return parser.parse_args()


def make_batch(step: int, teacher: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Depends on the step and the rank alone, so a resumed run sees the data that it missed."""
    seed = 1 + step * dist.get_world_size() + dist.get_rank()
    inputs = torch.randn(BATCH, FEATURES, generator=torch.Generator().manual_seed(seed))
    return inputs, (inputs @ teacher).argmax(dim=1)


def save(path: Path, step: int, state: dict[str, Any]) -> None:
    # A rank may be killed at any moment, so the file appears whole or not at all.
    draft = path.with_name(path.name + ".tmp")
    torch.save({"step": step, **state}, draft)
    draft.replace(path)


def load_newest(path: Optional[Path], device: torch.device) -> tuple[int, Any]:
    if ranklaunch and (kept := ranklaunch.restore()):
        return kept
    if path and path.exists():
        state = torch.load(path, map_location=device)
        return state["step"], state
    return 0, None


def fingerprint(model: nn.Module) -> str:
    weights = [value for tensor in model.parameters() for value in tensor.flatten().tolist()]
    return hashlib.sha256(repr(weights).encode()).hexdigest()[:16]


def train(args: argparse.Namespace, device: torch.device) -> None:
    first = dist.get_rank() == 0
    torch.manual_seed(0)
    teacher = torch.randn(FEATURES, CLASSES)
    model = nn.Sequential(nn.Linear(FEATURES, 64), nn.ReLU(), nn.Linear(64, CLASSES)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=args.lr, momentum=0.9)

    done, state = load_newest(args.checkpoint, device)
    if state:
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optim"])
        if first:
            print(f"resumed after step {done}")

    parallel = DistributedDataParallel(model)
    # DDP reorders its buckets after its first pass, which changes the order of the sums. With that
    # pass out of the way, a resumed run matches an undisturbed one to the last bit.
    parallel(torch.zeros(1, FEATURES, device=device)).sum().backward()
    for step in range(done + 1, args.steps + 1):
        inputs, labels = make_batch(step, teacher)
        loss = nn.functional.cross_entropy(parallel(inputs.to(device)), labels.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        state = {"model": model.state_dict(), "optim": optimizer.state_dict()}
        if ranklaunch:
            ranklaunch.keep(step, state, replicated=True)  # under DDP, all ranks' are the same
        if first and args.checkpoint and (step % args.save_every == 0 or step == args.steps):
            save(args.checkpoint, step, state)
        if first and (step == 1 or step % args.log_every == 0):
            print(f"step {step:4}  loss {loss.item():.4f}")
    if first:
        print(f"done: {dist.get_world_size()} ranks, weights {fingerprint(model)}")


def main() -> None:
    args = parse_arguments()
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.getenv("LAUNCH_DEVICE", os.environ["LOCAL_RANK"])))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    train(args, device)
    # No rank may close its connections while another still reads from them.
    dist.barrier()
    # While DDP's remains refer to gloo, its threads outlive the group, and can abort the exit.
    gc.collect()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
