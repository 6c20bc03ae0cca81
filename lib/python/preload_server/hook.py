"""Runs as `sitecustomize`. The bootstrap appends the call to `hold_up`."""

import os
import sys


def hold_up(launcher: int, archive: int) -> None:
    """Returns in a rank alone: anything that got past here would go on to run the script."""
    if sys.argv == ["-c", "--launch-preload-probe"]:
        os._exit(73)
    try:
        at_start = set(sys.modules)
        server = __import__("_launch_preload.server", fromlist=["serve"])
        server.serve(launcher, archive, at_start)
    except BaseException:
        os._exit(125)
    if "sitecustomize" not in sys.modules:
        sys.modules["sitecustomize"] = sys  # for the importer to remove: 3.9's insists
        raise ImportError(name="sitecustomize")  # `site` takes this to mean that there is none
