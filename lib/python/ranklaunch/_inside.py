"""What a rank calls, however it was started."""

import os
from time import monotonic

_PAYLOAD_PREFIX = "LAUNCH_PAYLOAD_"
_BEAT_INTERVAL = 0.05

_next_beat = 0.0


def payload(name: str) -> memoryview:
    """A read-only view of `--payload name=...`, in memory that all ranks share."""
    import mmap

    path = os.environ.get(_PAYLOAD_PREFIX + name.upper())
    if path is None:
        names = [
            key[len(_PAYLOAD_PREFIX) :] for key in os.environ if key.startswith(_PAYLOAD_PREFIX)
        ]
        raise KeyError(
            f"this job has no payload {name.upper()} (it has: {', '.join(sorted(names)) or 'none'})"
            f"; start it with: launch --payload {name}=FILE"
        )
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size == 0:
            return memoryview(b"")  # which cannot be mapped
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def heartbeat() -> None:
    """Tells `--hang-timeout` that this rank is making progress. Cheap enough for any loop."""
    global _next_beat
    now = monotonic()
    if now < _next_beat:
        return
    _next_beat = now + _BEAT_INTERVAL
    path = os.environ.get("LAUNCH_HEARTBEAT")
    if not path:
        return
    try:
        with open(path, "ab", buffering=0) as file:
            os.utime(file.fileno())
    except OSError:
        pass  # training matters more than telling of it


def _forget_last_beat() -> None:
    global _next_beat
    _next_beat = 0.0


os.register_at_fork(after_in_child=_forget_last_beat)
