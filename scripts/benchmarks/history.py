"""How long `launch ctl history` and `show` take over 10,000 runs."""

import os
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

from common import LAUNCH, medians, print_table, wall_time

RUNS = 10_000


def fill(shelf: Path) -> None:
    """With copies of one real run of three attempts."""
    job = [*LAUNCH, "--history", str(shelf), "-n", "8", "--max-restarts", "2", "false"]
    subprocess.run(job, stderr=subprocess.DEVNULL, check=False)
    (original,) = shelf.iterdir()
    events = (original / "events.jsonl").read_text()
    for number in range(RUNS - 1):
        date = time.strftime("%F_%H%M%S", time.gmtime(1.6e9 + 600 * number))
        copy = shelf / f"{date}_false_{number:08x}"
        copy.mkdir()
        (copy / "events.jsonl").write_text(events.replace(original.name[-8:], copy.name[-8:]))
    os.sync()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        fill(Path(folder))
        commands = {
            f"launch ctl {words}": [*LAUNCH, "ctl", *words.split(), "--history", folder]
            for words in ("history", "history --all", "history --json", "show", "show 00000000")
        }
        peer = "the first line of each record, by head"
        commands[peer] = ["sh", "-c", 'cd "$0" && head -qn1 */events.jsonl', folder]
        times = medians({name: partial(wall_time, words) for name, words in commands.items()}, 9)
    rows = [[name, f"{t * 1000:.0f} ms", f"{t / times[peer]:.2f}x"] for name, t in times.items()]
    print_table(f"Over {RUNS:,} runs", ["", "time", "ratio"], rows)
