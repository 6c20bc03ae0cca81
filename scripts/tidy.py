"""Runs clang-tidy on C++ sources, skipping those that passed before with the same headers.

Usage, from the repository's root: tidy.py CACHE_FOLDER FILE...
"""

import hashlib
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TIDY = ["clang-tidy-19", "--quiet", "-p", "build-tidy", "--extra-arg=-Wno-unknown-warning-option"]
INCLUDE = re.compile(r'^#include "(.+)"', re.MULTILINE)


def with_our_headers(path: Path, seen: set[Path]) -> set[Path]:
    seen.add(path)
    for name in INCLUDE.findall(path.read_text()):
        for folder in (path.parent, Path("lib"), Path("tests/unit")):
            if (folder / name).exists() and folder / name not in seen:
                with_our_headers(folder / name, seen)
    return seen


def check(source: Path, cache: Path) -> bool:
    digest = hashlib.sha256(repr(TIDY).encode())
    for path in sorted(with_our_headers(source, {Path(".clang-tidy")})):
        digest.update(path.read_bytes())
    passed_before = cache / digest.hexdigest()
    if passed_before.exists():
        return True
    # libstdc++ 12's own stable_sort calls a function that it has deprecated.
    command = [*TIDY, "--extra-arg=-Wno-deprecated-declarations", str(source)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    passed_before.touch()
    return True


def main() -> int:
    cache = Path(sys.argv[1])
    cache.mkdir(parents=True, exist_ok=True)
    sources = [Path(name) for name in sys.argv[2:] if name.endswith(".cpp")]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda source: check(source, cache), sources))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
