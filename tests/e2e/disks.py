"""A file system that can stop answering, as NFS and Lustre do."""

import shutil
import signal
import subprocess

import pytest
from harness import process_state, require, wait_until


class Disk:
    """A FUSE mount, which stalls while its server is stopped."""

    def __init__(self, folder):
        self.path, self.content = folder / "mount", folder / "content"
        self.path.mkdir()
        self.content.mkdir()
        self._server = subprocess.Popen(["bindfs", "-f", self.content, self.path])
        self.server_pid = self._server.pid
        wait_until(lambda: self.path.is_mount() or self._server.poll() is not None, "the mount")

    def stall(self):
        self._server.send_signal(signal.SIGSTOP)
        wait_until(lambda: process_state(self._server.pid) == "T", "the stall")

    def resume(self):
        self._server.send_signal(signal.SIGCONT)

    def close(self):
        self.resume()
        self._server.terminate()
        self._server.wait()


@pytest.fixture
def disk(launch, tmp_path_factory):
    require(shutil.which("bindfs"), "bindfs is not installed")
    mount = Disk(tmp_path_factory.mktemp("disk"))
    if not mount.path.is_mount():
        pytest.skip("this machine does not allow FUSE mounts")
    yield mount
    mount.close()
    wait_until(lambda: not launch.survivors(), "the end of what was stuck on the disk")
