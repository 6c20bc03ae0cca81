"""--hosts, beside the same bare ssh commands in parallel, through a real sshd."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from common import LAUNCH, ROOT, medians, print_table, wall_time

COUNT = 32


def main() -> None:
    sys.path.insert(0, str(ROOT / "tests"))
    from rigs.hosts import Hosts
    from rigs.sshd import Sshd

    with (
        tempfile.TemporaryDirectory() as folder,
        Hosts(Path(folder), 1) as machines,
        Sshd(Path(folder), machines) as sshd,
    ):
        names = [f"gpu{number}" for number in range(COUNT)]
        machines.switch.know(dict.fromkeys(names, machines[0].address))
        bare = f'for host in "$@"; do {sshd.client} -n -T "$host" /bin/true & done; wait'
        ways = {
            "bare ssh": ["sh", "-c", bare, "sh", *names],
            "launch": [
                *LAUNCH,
                "--hosts",
                ",".join(names),
                "--remote-shell",
                sshd.client,
                "/bin/true",
            ],
        }
        subprocess.run([*machines.switch.enter, *sshd.client.split(), names[0], "true"], check=True)
        times = medians(
            {
                name: partial(wall_time, [*machines.switch.enter, *argv])
                for name, argv in ways.items()
            },
            3,
        )
    cells = [f"{seconds:.2f} s ({seconds / times['bare ssh']:.2f}x)" for seconds in times.values()]
    print_table(f"{COUNT} hosts, start to exit of /bin/true", list(times), [cells])


if __name__ == "__main__":
    main()
