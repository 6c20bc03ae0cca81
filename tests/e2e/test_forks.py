"""A rank's forked children get going, whatever threads the rank has."""

import os

from harness import require

from scripts import rank_script

POOL = """
    import multiprocessing, torch

    def work(_=None):
        return (torch.ones(1_000_000) + 1).sum().item(), torch.get_num_threads()

    torch.set_num_threads(3)
    before = work()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(before, pool.apply(work), work())
"""


def test_a_child_can_use_openmp_after_its_parent_has(launch):
    assert launch.run("--threads", 2, launch.write(POOL)).out.count("(2000000.0, 3)") == 3


def test_so_can_one_behind_a_shell_script(launch):
    wrapper = launch.write(f'#!/bin/sh\nexec "$PYTHON_EXEC" {launch.write(POOL)}', "run.sh")
    assert launch.run("--threads", 2, wrapper).out.count("(2000000.0, 3)") == 3


# Unguarded, about one worker in twenty deadlocks here on Python 3.11.
AFTER_A_COLLECTIVE = """
    from torch.utils.data import DataLoader
    for _ in range(50):
        loader = DataLoader(range(2), num_workers=1, multiprocessing_context="fork")
        for _ in range(3):
            dist.all_reduce(torch.ones(4))
        list(loader)
    os._exit(0)
"""


def test_a_child_that_is_forked_just_after_a_collective_runs_even_on_one_cpu(launch):
    require(len(os.sched_getaffinity(0)) > 1, "needs two CPUs")
    launch.run(
        "-n",
        2,
        "--bind",
        "core",
        "--threads",
        1,
        rank_script(launch, AFTER_A_COLLECTIVE, gloo=True),
    )
