"""What the tests of run records share."""

import json
import shutil

# Fails once and then succeeds, which earns a record however quick it is.
FAILS_ONCE = [
    *("--max-restarts", 1, "sh", "-c"),
    '[ "$TORCHELASTIC_RESTART_COUNT" = 1 ] || { echo "last words" >&2; exit 3; }',
]
FILES = {"events.jsonl", "launch.log", "report.json"}


def folders(launch):
    return sorted(launch.history.glob("2*"))


def entries(folder, event=None):
    """The whole lines of a record, which may be being written."""
    path = folder / "events.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [entry for entry in map(json.loads, lines) if event in (None, entry["event"])]


def runs(launch, *options):
    return json.loads(launch.run("ctl", "history", "--json", *options).out)["runs"]


def shown(launch, *run):
    return json.loads(launch.run("ctl", "show", "--json", *run).out)


def copy_run(folder, day, short_id, **first_entry):
    """An older run like this one, from that day of January 2020."""
    copy = folder.with_name(f"2020-01-{day:02}_000000_old_{short_id}")
    shutil.copytree(folder, copy)
    first, *rest = entries(folder)
    first.update({"id": short_id, "name": "old", "time": 1577836800 + (day - 1) * 86400})
    first.update(first_entry)
    lines = [json.dumps(entry, separators=(",", ":")) + "\n" for entry in [first, *rest]]
    (copy / "events.jsonl").write_text("".join(lines))
    return copy
