"""The tests for real GPUs. Without one they run on CPUs and stand-ins, which keeps them alive."""

import os
import platform
import subprocess

import pytest
from conftest import launch  # noqa: F401
from harness import LAUNCH

from gpu.hardware import Hardware, real_gpus


@pytest.fixture
def hardware(launch):  # noqa: F811
    if os.environ.get("LAUNCH_TEST_GPU") == "real" and not real_gpus():
        pytest.exit("torch sees no GPU; check nvidia-smi, and that torch is a CUDA build", 1)
    return Hardware(launch)


def pytest_terminal_summary(terminalreporter):
    """After `scripts/test --gpu`: a table to paste into a bug report."""
    reports = [
        report
        for outcome in ("passed", "failed", "skipped", "error")
        for report in terminalreporter.stats.get(outcome, [])
    ]
    if "LAUNCH_TEST_GPU" not in os.environ or not reports:
        return
    import torch

    gpus = real_gpus()
    nccl = ".".join(map(str, torch.cuda.nccl.version())) if gpus else "none"
    version = subprocess.check_output([LAUNCH, "--version"], text=True).strip()
    write = terminalreporter.write_line
    terminalreporter.section("for a bug report")
    write(f"{version}, Linux {platform.release()}, Python {platform.python_version()}")
    write(f"torch {torch.__version__}, CUDA {torch.version.cuda}, NCCL {nccl}")
    write(
        f"{len(gpus)} x {gpus[0].model}, driver {gpus[0].driver}" if gpus else "NO GPU: stand-ins"
    )
    for report in sorted(reports, key=lambda report: report.location[1]):
        name = report.location[2].removeprefix("test_").replace("_", " ")
        figure = dict(report.user_properties).get("figure", "")
        write(f"{name:<64}{report.outcome:>9}{report.duration:>6.0f}s  {figure}".rstrip())
