"""A million labelled lines of 200 bytes from 4 ranks, into a pipe."""

import sys
import tempfile
from functools import partial
from pathlib import Path

from common import BUILD, LAUNCH, TORCHRUN, medians, print_table, wall_time

WRITER = """
import os
line = b"x" * 199 + b"\\n"
for _ in range(250_000):
    os.write(1, line)
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "writer.py")
        script.write_text(WRITER)
        rank = [sys.executable, str(script)]
        commands = {
            "no launcher, no labels": [str(BUILD / "bench_vfork_loop"), "4", *rank],
            "launch --label": [*LAUNCH, "-n", "4", "--label", *rank],
            "launch --tee 1": [*LAUNCH, "-n", "4", "--tee", "1", *rank],
            "Hydra -prepend-rank": ["mpiexec.hydra", "-n", "4", "-prepend-rank", *rank],
            "torchrun --tee 1": [
                *TORCHRUN,
                "--nproc-per-node=4",
                "--tee=1",
                f"--log-dir={folder}",
                str(script),
            ],
        }
        piped = ["bash", "-o", "pipefail", "-c", '"$@" | cat >/dev/null', "bash"]
        times = medians(
            {name: partial(wall_time, piped + argv) for name, argv in commands.items()}, 3
        )
    floor = times["no launcher, no labels"]
    rows = [[name, f"{time:.2f} s", f"{time / floor:.2f}x"] for name, time in times.items()]
    print_table("A million lines of 200 bytes, into a pipe", ["", "time", "ratio"], rows)


if __name__ == "__main__":
    main()
