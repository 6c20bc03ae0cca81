"""launch beside the real torchrun, and under real frameworks."""

import json
import re
import subprocess
import sys

import pytest
from harness import EXAMPLE, LAUNCH, TORCHRUN, require

# torchrun listens on every interface, so it gets a network of its own.
ISOLATED = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "sh",
]

DUMP = """
import json, os, sys
with open(f"{sys.argv[1]}.{os.environ['RANK']}.json", "w") as file:
    json.dump({"env": dict(os.environ), "argv": sys.argv[2:], "name": __name__}, file)
"""


@pytest.fixture
def both(launch):
    """Runs one command line under each launcher; "TAG" in it becomes the launcher's name."""
    require(subprocess.run([*ISOLATED, "true"]).returncode == 0, "cannot make a network namespace")

    def run(*args, env=None, status=0):
        jobs = [
            launch.start_command(
                *ISOLATED, *head, *(str(word).replace("TAG", tag) for word in args), env=env
            )
            for tag, head in [("ours", [LAUNCH]), ("theirs", TORCHRUN)]
        ]
        return [job.wait(status) for job in jobs]

    return run


def dumps(launch, rank):
    return [
        json.loads((launch.folder / f"{tag}.{rank}.json").read_text()) for tag in ("ours", "theirs")
    ]


def test_the_example_reaches_the_same_weights(both):
    ours, theirs = both("--nproc-per-node", 2, EXAMPLE, "--steps", 60, env={"OMP_NUM_THREADS": 1})
    assert ours.out == theirs.out
    assert "done: 2 ranks, weights" in ours.out
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", ours.out)]
    assert losses[-1] < losses[0] / 2
    assert "launch:" not in ours.err


def test_environments_and_arguments_differ_only_where_the_manual_says(launch, both):
    script = launch.write(DUMP)
    both(
        *["--nproc_per_node=2", "--nnode", 1, "--rol", "trainer", "--master-port", 29600],
        *["--rdzv-id", "exp", script, "TAG", "${local_rank}", "a$local_rank", "$$x", "${rank}"],
        *["", "--nnodes=3", "é ü", "--", "-m"],
        env={"PET_MAX_RESTARTS": 2, "PYTHONPATH": "/somewhere"},
    )
    for rank in range(2):
        ours, theirs = dumps(launch, rank)
        assert ours["argv"] == theirs["argv"]
        assert ours["argv"][:4] == [str(rank), f"a{rank}", "$x", "${rank}"]
        differing = {name for name, _ in ours["env"].items() ^ theirs["env"].items()}
        threads = {name for name in differing if name.endswith("_NUM_THREADS")}
        added = {"LAUNCH_DEVICE", "LAUNCH_KEEP", "LOCAL_SIZE", "CROSS_RANK", "CROSS_SIZE"}
        assert differing - threads - added == {"TORCHELASTIC_ERROR_FILE"}
        manual = (EXAMPLE.parents[1] / "torchrun.md").read_text()
        assert all(name in manual for name in differing)


@pytest.mark.parametrize("form", ["module", "run-path", "no-python"])
def test_the_ways_to_name_a_program_agree(launch, both, form):
    script = launch.write(DUMP, "pkg/dump.py")
    program = {
        "module": ["-m", "pkg.dump", "--"],
        "run-path": ["--run_path", script],
        "no-python": ["--no-python", sys.executable, script],
    }[form]
    both("--standalone", *program, "TAG", "x")
    ours, theirs = dumps(launch, 0)
    assert (ours["argv"], ours["name"]) == (theirs["argv"], theirs["name"]) == (["x"], "__main__")
    assert re.fullmatch(r"[0-9a-f-]{36}", ours["env"]["TORCHELASTIC_RUN_ID"])


def test_logs_and_console_agree(launch, both):
    script = launch.write("""
        import os, sys
        for word in ("apple", "pear"):
            print(word, os.environ["RANK"])
            print("warned", word, os.environ["RANK"], file=sys.stderr)
    """)
    ours, theirs = both(
        *["--nproc-per-node", 3, "--log-dir", "TAG", "-t", "0:3,1:1,2:1", "-r", "1:2"],
        *["--local-ranks-filter", "0,1", "--duplicate-stdout-filters", "apple", script],
    )

    def files(tag):
        (folder,) = (launch.folder / tag).glob("*_*")
        logs = folder.glob("attempt_*/**/*.log")
        return {str(p.relative_to(folder)): sorted(p.read_text().splitlines()) for p in logs}

    assert files("ours") == files("theirs")
    assert files("ours")["attempt_0/filtered_stdout.log"] == [
        "[default0]:apple 0",
        "[default1]:apple 1",
    ]
    assert sorted(ours.out.splitlines()) == sorted(theirs.out.splitlines())
    assert ours.err.splitlines() == [line for line in theirs.err.splitlines() if "warned" in line]


def test_every_option_and_prefix_of_torchrun_keeps_its_meaning(launch):
    listing = launch.write("""
        import json
        from torch.distributed.run import get_args_parser
        print(json.dumps([action.option_strings for action in get_args_parser()._actions]))
    """)
    options = json.loads(launch.start_command(sys.executable, listing).wait(0).out)
    spellings = [spelling for option in options for spelling in option]
    assert len(options) > 25
    for option in filter(None, options):
        name = next(spelling for spelling in option if spelling.startswith("--"))
        prefixes = {spelling[:size] for spelling in option for size in range(3, len(spelling))}
        unique = [p for p in prefixes if sum(other.startswith(p) for other in spellings) == 1]
        # Without a value, each option fails in its own way, and a prefix must fail alike.
        expected = launch.run(name, status=None)
        assert "unknown" not in expected.err
        for typed in [*option, *unique]:
            got = launch.run(typed, status=expected.status)
            assert got.err == expected.err.replace(name, typed)


def test_lightning_trains_as_one_job(launch):
    script = launch.write("""
        import lightning, torch

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(4, 1)
            def training_step(self, batch, _):
                return self.layer(batch).square().mean()
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), lr=0.1)

        model = Model()
        trainer = lightning.Trainer(
            accelerator="cpu", devices=2, strategy="ddp", max_steps=4, logger=False,
            enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
        trainer.fit(model, torch.utils.data.DataLoader(torch.randn(32, 4), batch_size=4))
        print("result", trainer.global_rank, trainer.world_size, model.layer.weight.sum().item())
        torch.distributed.barrier()
    """)
    assert_one_job(launch.run("-n", 2, script))


def test_accelerate_trains_as_one_job(launch):
    script = launch.write("""
        import torch
        from accelerate import Accelerator

        def train(accelerator):
            model = torch.nn.Linear(4, 1)
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            model, optimizer = accelerator.prepare(model, optimizer)
            for _ in range(4):
                accelerator.backward(model(torch.randn(4, 4)).square().mean())
                optimizer.step()
            weight = accelerator.unwrap_model(model).weight.sum().item()
            print("result", accelerator.process_index, accelerator.num_processes, weight)
            accelerator.free_memory()

        accelerator = Accelerator(cpu=True)
        train(accelerator)
        accelerator.wait_for_everyone()
        accelerator.end_training()
    """)
    assert_one_job(launch.run("-n", 2, script))


def assert_one_job(job):
    """Each rank began from random weights of its own, so equal ones prove that they met."""
    first, second = sorted(re.findall(r"^result (\d) (\d) (\S+)$", job.out, re.MULTILINE))
    assert (first[:2], second[:2]) == (("0", "2"), ("1", "2"))
    assert first[2] == second[2]
