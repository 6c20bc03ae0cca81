"""A failed rank skips Python's last garbage collections, but only if they have nothing to save."""

import gzip
import textwrap

import pytest

FAST_RESTARTS = ["--standby", "--max-restarts", 1, "--no-restart-on", 1]

# Python reports its first collection after the exit handlers to gc.callbacks. The callback has
# names of its own, since it would keep the script's alive.
PRELUDE = """
import atexit, gc, os, sys

tell = "lambda *_: os.write(1, b' skipped ' if gc.get_freeze_count() > 1000 else b' collected ')"
atexit.register(gc.callbacks.append, eval(tell, {"os": os, "gc": gc}))
"""


def fail(launch, body, *options):
    path = launch.write(PRELUDE + textwrap.dedent(body) + "\nraise ValueError('bad batch')\n")
    return launch.run(*(options or FAST_RESTARTS), path, status=1)


def skipped(job):
    return [word for word in job.out.split() if word in ("skipped", "collected")][-1] == "skipped"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (FAST_RESTARTS, True),
        (["--preload=json", *FAST_RESTARTS], True),
        (["--preload=json", *FAST_RESTARTS[1:]], False),
        (FAST_RESTARTS[1:], False),
    ],
)
def test_it_is_for_jobs_with_ranks_that_stand_by(launch, options, expected):
    job = fail(launch, "import json; atexit.register(print, 'handler ran')", *options)
    assert skipped(job) == expected
    assert "handler ran" in job.out and "ValueError: bad batch" in job.err


def test_a_rank_that_ends_without_an_exception_is_left_alone(launch):
    assert not skipped(launch.run(*FAST_RESTARTS, launch.write(PRELUDE)))


@pytest.mark.parametrize(
    "body",
    [
        "log = open('saved', 'w'); log.write('work')",
        """
        class Log:
            file = open("saved", "w")
        Log.file.write("work")
        """,
        """
        class Saver:
            def __del__(self, open=open):
                with open("saved", "w") as file:
                    file.write("work")
        saver = Saver()
        """,
        """
        import socket
        class Saver(socket.socket):
            def __del__(self, open=open):
                with open("saved", "w") as file:
                    file.write("work")
        saver = Saver()
        """,
        """
        def batches(open=open):
            try:
                yield
            finally:
                with open("saved", "w") as file:
                    file.write("work")
        data = batches()
        next(data)
        """,
        """
        import io
        class Upload(io.TextIOBase):
            def close(self, open=open):
                with open("saved", "w") as file:
                    file.write("work")
        upload = Upload()
        """,
        """
        import subprocess
        upload = subprocess.Popen("cat >saved", shell=True, stdin=subprocess.PIPE)
        upload.stdin.write(b"work")
        """,
    ],
    ids=["file", "file of a class", "finalizer", "subclass", "generator", "own stream", "pipe"],
)
def test_what_only_a_collection_would_save_is_saved(launch, body):
    assert not skipped(fail(launch, body))
    assert (launch.folder / "saved").read_text() == "work"


def test_a_file_that_python_does_not_know_of_counts(launch):
    assert not skipped(fail(launch, "os.open('native', os.O_WRONLY | os.O_CREAT)"))


def test_a_file_that_a_handler_closes_is_whole_and_does_not_count(launch):
    body = """
        import gzip
        log = gzip.open("log.gz", "wt")
        log.write("work")
        atexit.register(log.close)
        del log
    """
    assert skipped(fail(launch, body))
    assert gzip.decompress((launch.folder / "log.gz").read_bytes()) == b"work"


def test_output_that_waits_behind_a_replaced_stream_is_printed(launch):
    body = """
        import io
        sys.stdout.reconfigure(write_through=False)
        print("last words", end=" ")
        sys.stdout = io.StringIO()
    """
    job = fail(launch, body)
    assert skipped(job) and "last words" in job.out


def test_a_training_loop_as_people_write_it_has_nothing_to_save(launch):
    body = """
        import logging, torch, tqdm.auto
        import torch.distributed as dist

        logging.basicConfig(filename="train.log", level=logging.INFO)
        dist.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
        optimizer = torch.optim.AdamW(model.parameters())
        data = torch.randn(64, 4)
        loader = torch.utils.data.DataLoader(data, 4, num_workers=1, persistent_workers=True)
        for step, batch in enumerate(tqdm.auto.tqdm(loader)):
            model(batch).sum().backward()
            optimizer.step()
            logging.info("step %d", step)
            if step == 5:
                raise ValueError("bad batch")
    """
    assert skipped(fail(launch, body))
    assert "step 5" in (launch.folder / "train.log").read_text()
