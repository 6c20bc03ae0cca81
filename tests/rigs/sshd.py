"""OpenSSH's real server on each of some hosts, and a client's configuration that leads to them."""

import shutil
import subprocess

from .hosts import PATH, await_service, missing


def obstacle():
    return missing("ssh", "sshd", "ssh-keygen")


class Sshd:
    def __init__(self, folder, hosts):
        self.folder = folder
        self.hosts = hosts
        self._daemons = []
        #: What to give --remote-shell.
        self.client = f"ssh -F {folder}/ssh_config"

    def _configure(self):
        for name in "host", "user":
            make_key = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / name]
            subprocess.run(make_key, check=True)
        (self.folder / "known").write_text("* " + (self.folder / "host.pub").read_text())
        (self.folder / "ssh_config").write_text(
            f"IdentityFile {self.folder}/user\nIdentitiesOnly yes\n"
            f"UserKnownHostsFile {self.folder}/known\n"
        )

    def _start(self, host):
        host.shell("mount -t tmpfs tmpfs /run; mkdir /run/sshd")
        settings = [
            f"AuthorizedKeysFile={self.folder}/user.pub",
            f"SetEnv=HOME={self.folder}",
            "StrictModes=no",
            "PidFile=none",
            "MaxStartups=100",
        ]
        argv = [shutil.which("sshd", path=PATH), "-D", "-e", "-f", "/dev/null"]
        argv += ["-h", self.folder / "host", *(f"-o{setting}" for setting in settings)]
        log = self.folder / f"{host.name}.log"
        self._daemons.append(host.daemon(argv, log))
        await_service(lambda: "listening on 0.0.0.0" in log.read_text(), self._daemons, [log])

    def __enter__(self):
        self._configure()
        for host in self.hosts:
            self._start(host)
        return self

    def __exit__(self, *_):
        for daemon in self._daemons:
            daemon.kill()
            daemon.wait()
