"""JAX, DeepSpeed and torchft, which scripts/test installs in a folder of their own."""

import os
import sys
from pathlib import Path

from harness import require

JAX_JOB = """
    import os
    import jax
    from jax.experimental import multihost_utils

    jax.distributed.initialize()
    assert not any(name.startswith(("OMPI_", "PMI_")) for name in os.environ)
    assert jax.process_index() == int(os.environ["RANK"])
    ids = multihost_utils.process_allgather(jax.numpy.array(jax.process_index()))
    print(f"jax gathered {ids.tolist()}")
"""

DEEPSPEED_JOB = """
    import argparse, importlib, os
    import deepspeed, torch

    # Its collectives in shared memory would first be compiled, which takes minutes.
    importlib.import_module("deepspeed.comm.torch").build_shm_op = lambda: None

    parser = argparse.ArgumentParser()
    parser.add_argument("--local_rank", type=int)
    args = deepspeed.add_config_arguments(parser).parse_args()
    torch.manual_seed(0)
    model = torch.nn.Linear(8, 1)
    config = {"train_micro_batch_size_per_gpu": 4, "zero_optimization": {"stage": 1}}
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    engine, *_ = deepspeed.initialize(args=args, model=model, optimizer=optimizer, config=config)
    torch.manual_seed(engine.global_rank)
    for _ in range(60):
        x = torch.randn(4, 8)
        loss = (engine(x) - x.sum(1, keepdim=True)).square().mean()
        engine.backward(loss)
        engine.step()
    told = [os.environ[name] for name in ["LOCAL_SIZE", "CROSS_RANK", "CROSS_SIZE"]]
    print("told", *told, f"weights {model.weight.mean().item():.6f}", flush=True)
    torch.distributed.barrier()
    os._exit(0)
"""


def framework_variables(path=os.environ["PATH"]):
    folder = Path(os.environ.get("LAUNCH_TEST_FRAMEWORKS", "/nonexistent"))
    require((folder / "installed").exists(), "needs scripts/test --rigs")
    proxies = {name: None for name in os.environ if name.lower().endswith("_proxy")}
    return {
        **proxies,
        "PYTHONPATH": folder,
        "PATH": f"{folder}/bin:{Path(sys.executable).parent}:{path}",
        "JAX_PLATFORMS": "cpu",
        "TPU_SKIP_MDS_QUERY": 1,  # or JAX would ask a cloud's metadata service
        "DS_ACCELERATOR": "cpu",
    }
