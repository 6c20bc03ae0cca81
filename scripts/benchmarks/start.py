"""Start-up, the launcher's own memory, and restarts."""

import resource
import subprocess
import sys
from functools import partial
from pathlib import Path

from chart import draw_bars
from common import (
    BUILD,
    FT_LAUNCHER,
    LAUNCH,
    PEERS,
    TORCHRUN,
    medians,
    print_table,
    pss_mib,
    wall_time,
)

OPEN_MPI = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe"]


def quick_launchers(ranks: int) -> dict[str, list[str]]:
    count = str(ranks)
    return {
        "vfork loop": [str(BUILD / "bench_vfork_loop"), count, "/bin/true"],
        "launch": [*LAUNCH, "-n", count, "/bin/true"],
        "Hydra": ["mpiexec.hydra", "-n", count, "/bin/true"],
    }


def slow_launchers(ranks: int) -> dict[str, list[str]]:
    count = str(ranks)
    return {
        "Open MPI": [*OPEN_MPI, "-n", count, "/bin/true"],
        "torchrun": [*TORCHRUN, "--nproc-per-node", count, "--no-python", "/bin/true"],
    }


def start_to_exit(launchers: dict[str, list[str]], rounds: int) -> dict[str, float]:
    return medians({name: partial(timed, argv) for name, argv in launchers.items()}, rounds)


def timed(command: list[str]) -> float:
    return wall_time(command, limit=30) * 1000


def own_memory(command: list[str], processes: int) -> float:
    """The launcher's processes are the first of each generation, above the ranks."""
    ranks = ["--nproc-per-node", "8", "--no-python", "sh", "-c", "echo; exec sleep 60"]
    with subprocess.Popen(
        command + ranks, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as job:
        assert job.stdout
        job.stdout.read(8)
        pids = [job.pid]
        if processes == 2:
            pids.append(int(Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text()))
        memory = pss_mib(pids)
        job.terminate()
    return memory


def restart_gap(command: list[str]) -> float:
    options = ["--nproc-per-node", "8", "--max-restarts", "1", "--no-python"]
    output = subprocess.check_output(
        [*command, *options, str(BUILD / "bench_stamp")], stderr=subprocess.DEVNULL, text=True
    )
    stamps = {
        line.rpartition(" ")[0]: float(line.split()[2])
        for line in sorted(output.splitlines(), key=lambda line: float(line.split()[2]))
    }
    return (stamps["start 1"] - stamps["death 0"]) * 1000


def show_times(results: dict[int, dict[str, float]]) -> None:
    rows = [
        [ranks, *(f"{time:,.1f} ms ({time / times['vfork loop']:.2f}x)" for time in times.values())]
        for ranks, times in results.items()
    ]
    names = next(iter(results.values()))
    print_table("Start to exit of /bin/true", ["ranks", *names], rows)


def show_start() -> None:
    results = {
        ranks: start_to_exit(quick_launchers(ranks), rounds)
        | start_to_exit(slow_launchers(ranks), 3)
        for ranks, rounds in [(8, 200), (256, 15)]
    }
    show_times(results)
    chart = BUILD / "start.svg"
    chart.write_text(draw_bars("8 ranks of /bin/true, start to exit", results[8], "ms"))
    print(f"drew {chart}", file=sys.stderr)


def show_start_of_thousands() -> None:
    # launch asks for three descriptors a rank, and not even root can raise the limit everywhere.
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1] // 3072 * 1024
    results = {}
    for ranks in sorted({min(ranks, most) for ranks in (2048, 4096, 8192)}):
        launchers = quick_launchers(ranks)
        del launchers["Hydra"]
        results[ranks] = start_to_exit(launchers, 3)
    show_times(results)


def show_start_beside_ft_launcher() -> None:
    """Apart from the rest, since it starts a Python process for each rank."""
    ranks = ["--nproc-per-node", "8", "--no-python", "/bin/true"]
    ways = {"launch": LAUNCH, "ft_launcher": ["env", f"PYTHONPATH={PEERS}", *FT_LAUNCHER]}
    times = medians({name: partial(wall_time, argv + ranks) for name, argv in ways.items()}, 3)
    cells = [f"{time * 1000:,.1f} ms ({time / times['launch']:,.0f}x)" for time in times.values()]
    print_table("Start to exit of /bin/true, with 8 ranks", list(times), [cells])


def show_memory_and_restarts() -> None:
    ours, theirs = own_memory(LAUNCH, 2), own_memory(TORCHRUN, 1)
    print_table(
        "The launcher's memory (PSS), with 8 ranks",
        ["launch", "torchrun", "ratio"],
        [[f"{ours:.1f} MiB", f"{theirs:.1f} MiB", f"1/{theirs / ours:.0f}"]],
    )
    ways = {"launch": LAUNCH, "launch --survivor-timeout 0": [*LAUNCH, "--survivor-timeout", "0"]}
    gaps = medians({name: partial(restart_gap, argv) for name, argv in ways.items()}, 15)
    gaps |= medians({"torchrun": partial(restart_gap, TORCHRUN)}, 3)
    print_table(
        "A rank's death to the last new rank, of 8 that have no connections",
        list(gaps),
        [[f"{gap:.1f} ms ({gap / gaps['torchrun']:.2f}x)" for gap in gaps.values()]],
    )


if __name__ == "__main__":
    show_start()
    show_start_of_thousands()
    show_start_beside_ft_launcher()
    show_memory_and_restarts()
