"""Machines that this one is not: files from lstopo, stand-in drivers, limits and sandboxes."""

import json
import os
import platform
import shutil
import subprocess
import sys
import xml.etree.ElementTree as xml

from harness import ROOT, require

BUILD = ROOT / "build"
DRIVERS = BUILD / "drivers"
CPUS = sorted(os.sched_getaffinity(0))
NO_GPU_LISTS = dict.fromkeys(
    ["CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"]
)


def plan(launch, *args, env=None, **options):
    env = {**NO_GPU_LISTS, **(env or {})}
    job = launch.run("--dry-run", "--json", *args, "/bin/true", env=env, **options)
    return json.loads(job.out)


def column(planned, key):
    return [rank[key] for rank in planned["ranks"]]


def uuid(number):
    return f"GPU-{number:08x}-aaaa-bbbb-cccc-0123456789ab"


def topology(synthetic, *lstopo_options):
    """The root element of what lstopo writes for a description such as "pack:2 core:4 pu:2"."""
    lstopo = shutil.which("lstopo-no-graphics") or shutil.which("lstopo")
    require(lstopo, "needs hwloc's lstopo")
    command = [lstopo, "--input", synthetic, *lstopo_options, "--of", "xml"]
    return xml.fromstring(subprocess.run(command, capture_output=True, check=True).stdout)


def add_device(root, package, bus, kind="0302 [10de:2330]", device_uuid=None, entries=()):
    """Hangs a PCI device, by default an NVIDIA GPU, on a socket, with drivers' `entries`."""
    parent = root.findall(".//object[@type='Package']")[package]
    bridge = {"bridge_type": "0-1", "depth": "0", "bridge_pci": f"0000:[{bus:02x}-{bus:02x}]"}
    parent = xml.SubElement(parent, "object", type="Bridge", **bridge)
    pci = {"pci_busid": f"0000:{bus:02x}:00.0", "pci_type": f"{kind} [0000:0000] a1"}
    parent = xml.SubElement(parent, "object", type="PCIDev", **pci)
    for name in entries:
        xml.SubElement(parent, "object", type="OSDev", name=name, osdev_type="1")
    if device_uuid:
        parent = xml.SubElement(parent, "object", type="OSDev", name=f"nvml{bus}", osdev_type="1")
        xml.SubElement(parent, "info", name="NVIDIAUUID", value=device_uuid)


def save(launch, root):
    path = launch.folder / "node.xml"
    text = xml.tostring(root, encoding="unicode").replace(" />", "/>")
    path.write_text(f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n')
    return path


def drivers(launch, *gpus, **variables):
    """Variables that make the stand-ins show `gpus`, each (PCI bus, model, MIG instances)."""
    require((DRIVERS / "libnvidia-ml.so.1").exists(), "needs nvml.h and cuda.h at build time")
    lines = [f"{uuid(bus)} {bus} {model} {instances}" for bus, model, instances in gpus]
    return {
        **NO_GPU_LISTS,
        "LD_LIBRARY_PATH": DRIVERS,
        "STAND_IN_GPUS": "\n".join(lines),
        "STAND_IN_LOG": launch.folder / "driver.log",
        "STAND_IN_HEALTH": launch.folder / "health",
        **variables,
    }


def driver_calls(launch):
    """The calls that started a driver since this was last asked, as (pid, function)."""
    log = launch.folder / "driver.log"
    lines = log.read_text().splitlines() if log.exists() else []
    log.unlink(missing_ok=True)
    return [(int(pid), function) for pid, function in map(str.split, lines)]


def with_mounts(script):
    """A command prefix that runs `script` in a mount namespace of its own first."""
    unshare = ["unshare", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    works = subprocess.run([*unshare, "true"], capture_output=True).returncode == 0
    require(works, "needs a mount namespace")
    return [*unshare, "sh", "-ec", f'{script}\nexec "$@"', "sh"]


RECENT_CALLS = {"pidfd_open": 434, "close_range": 436}
SYSTEM_CALLS = {
    "x86_64": {"sched_setaffinity": 203, "getrandom": 318, "memfd_create": 319, **RECENT_CALLS},
    "aarch64": {"sched_setaffinity": 122, "getrandom": 278, "memfd_create": 279, **RECENT_CALLS},
}
SECCOMP = """
    import ctypes, os, struct, sys
    load_number, is_ours = (0x20, 0, 0, 0), (0x15, 0, 1, int(sys.argv[1]))
    steps = [load_number, is_ours, (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)]  # EPERM, or allow
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
    assert prctl(38, word(1), word(0), word(0), word(0)) == 0
    assert prctl(22, word(2), struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
    os.execv(sys.argv[2], sys.argv[2:])
"""


def forbidding(launch, call):
    """A command prefix under which one system call fails, as in some sandboxes."""
    require(platform.machine() in SYSTEM_CALLS, "needs this processor's system call numbers")
    number = SYSTEM_CALLS[platform.machine()][call]
    return [sys.executable, launch.write(SECCOMP, "forbid.py"), number]
