"""The script that the launcher runs in each rank: `_rank.py INDEX`, with LAUNCH_PARCEL_FD set."""

import os
import sys

if __name__ == "__main__":
    # The parent may have found this package through a sys.path that is not restored yet.
    package = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [os.path.dirname(package), *(entry for entry in sys.path if entry != package)]
    __import__("ranklaunch")
    del sys.path[0]

    from ranklaunch._process import main

    sys.exit(main(int(os.environ.pop("LAUNCH_PARCEL_FD")), int(sys.argv[1])))
