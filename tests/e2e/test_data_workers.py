"""DataLoader workers serve a trainer that is saving, and hold up nobody."""

import signal

import pytest
from ending import NEVER, touch

from scripts import rank_script


def test_a_dead_ranks_idle_data_workers_are_not_waited_for(launch):
    script = rank_script(
        launch,
        """
        from torch.utils.data import DataLoader, _utils
        _utils.worker.ManagerWatchdog.is_alive = lambda _: True  # so they would stay for ever
        batches = iter(DataLoader(range(64), num_workers=2))
        next(batches)
        dist.barrier()
        if attempt == 0 and rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        dist.barrier()  # which fails only once the dead rank's workers have let go of its sockets
        dist.destroy_process_group()
        """,
        gloo=True,
    )
    job = launch.run("-n", 2, "--linger", NEVER, "--max-restarts", 1, script)
    assert "restart 1 of 1" in job.err and "launch: killed" not in job.err


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_nor_are_those_that_it_did_not_fork_itself(launch, method):
    body = """
        if __name__ == "__main__":
            from torch.utils.data import DataLoader
            batches = iter(DataLoader(range(4), num_workers=2, multiprocessing_context=sys.argv[1]))
            next(batches), next(batches)
            os.kill(os.getpid(), signal.SIGKILL)
    """
    job = launch.run("--linger", NEVER, rank_script(launch, body), method, status=137)
    assert "launch: killed" not in job.err


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_trainer_that_is_told_to_stop_keeps_its_data_workers(launch, method):
    body = """
        if __name__ == "__main__":
            from torch.utils.data import DataLoader
            loader = DataLoader(range(99), num_workers=2, multiprocessing_context=sys.argv[1])
            batches = iter(loader)
            next(batches), next(batches)
            told = []
            signal.signal(signal.SIGTERM, lambda *_: told.append(True))
            print("ready")
            while not told:
                time.sleep(0.01)
            print("saved after", len(list(batches)), "more")
    """
    limits = ["--linger", NEVER, "--shutdown-timeout", NEVER]
    job = launch.start(*limits, rank_script(launch, body), method).wait_for("ready")
    assert job.signal(signal.SIGTERM).wait().out == "ready\nsaved after 97 more\n", job.err


def test_a_stop_spares_the_programs_that_data_workers_run(launch):
    body = """
        import subprocess
        from torch.utils.data import DataLoader
        decoder = "echo ready; until [ -e told ]; do sleep 0; done"
        decode = lambda _: subprocess.run(["sh", "-c", decoder]).returncode
        signal.signal(signal.SIGTERM, lambda *_: Path("told").touch())
        print("saved", *DataLoader([0], num_workers=1, collate_fn=decode))
    """
    job = launch.start("--shutdown-timeout", NEVER, rank_script(launch, body)).wait_for("ready")
    assert job.signal(signal.SIGTERM).wait().out == "ready\nsaved 0\n", job.err


@pytest.mark.parametrize("method", ["fork", "forkserver"])
@pytest.mark.parametrize(("stop", "grace"), [(signal.SIGTERM, 30), (signal.SIGINT, NEVER)])
def test_stuck_data_workers_do_not_cost_a_trainer_its_save(launch, method, stop, grace):
    body = """
        import torch.utils.data
        # As if there were so many workers that torch's wait for each outlasted any grace.
        torch.utils.data._utils.MP_STATUS_CHECK_INTERVAL = 3600

        class Stream(torch.utils.data.IterableDataset):
            def __iter__(self):
                yield 0
                Path("stuck").touch()
                forever()

        if __name__ == "__main__":
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
            try:
                for _ in torch.utils.data.DataLoader(
                    Stream(), num_workers=1, multiprocessing_context=sys.argv[1]
                ):
                    wait_for_file("stuck")
                    print("ready")
                    forever()
            finally:
                print("saved")
    """
    job = launch.start("--shutdown-timeout", grace, rank_script(launch, body), method)
    assert job.wait_for("ready").signal(stop).wait().out == "ready\nsaved\n", job.err
    assert "DataLoader worker" not in job.err


def test_a_stuck_data_worker_does_not_hold_up_a_stop(launch):
    body = """
        from torch.utils.data import DataLoader
        stuck = DataLoader([0], num_workers=1, collate_fn=lambda _: (print("ready"), forever()))
        list(stuck)
    """
    job = launch.start("--linger", NEVER, rank_script(launch, body)).wait_for("ready")
    assert "launch: killed" not in job.signal(signal.SIGTERM).wait(143).err


def test_a_helper_that_outlives_its_fork_server_keeps_its_data_workers(launch):
    body = """
        import multiprocessing

        def evaluate():
            from torch.utils.data import DataLoader
            server = os.getppid()
            batches = iter(DataLoader(range(99), num_workers=1, multiprocessing_context="fork"))
            next(batches)
            os.kill(server, signal.SIGKILL)
            Path("begun").touch()
            wait_for_file("go")
            print("evaluated", len(list(batches)), "more")

        if __name__ == "__main__":
            multiprocessing.get_context("forkserver").Process(target=evaluate).start()
            wait_for_file("begun")
            os.kill(os.getpid(), signal.SIGKILL)
    """
    job = launch.start("--linger", NEVER, rank_script(launch, body)).wait_for("(--linger)")
    touch(launch, "go")
    assert job.wait(137).out == "evaluated 98 more\n"
