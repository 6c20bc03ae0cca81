"""What the tests of an attempt's end have in common."""

import json

# A wait that must not happen is given a limit that no test outlasts.
NEVER = "1h"
UPLOAD = "#!/bin/sh\ntouch begun; until [ -e go ]; do sleep 0.01; done; echo whole >uploaded"


def killed(launch):
    attempts = json.loads((launch.folder / "r.json").read_text())["attempts"]
    return {(process["name"], process["signal"]) for one in attempts for process in one["killed"]}


def touch(launch, name):
    (launch.folder / name).touch()
