"""Kubernetes' real API server and Job controller, on one host of a rig. No kubelet runs a pod."""

import json
import os
import secrets
import shutil
import subprocess

from rigs.etcd import make_certificate
from rigs.hosts import PATH, await_service

PROGRAMS = ["kube-apiserver", "kube-controller-manager", "kubectl"]
# scripts/test names the folder in which it has installed them.
SEARCH_PATH = f"{os.environ.get('LAUNCH_TEST_KUBERNETES', '')}/bin:{PATH}"


def obstacle():
    absent = [name for name in PROGRAMS if not shutil.which(name, path=SEARCH_PATH)]
    return f"not installed: {', '.join(absent)}" if absent else None


class Kubernetes:
    def __init__(self, folder, etcd):
        self.folder = folder / "kubernetes"
        self.folder.mkdir()
        self._etcd = etcd
        self._env = {"PATH": SEARCH_PATH, "HOME": str(self.folder)}
        self._config_flag = f"--kubeconfig={self.folder}/config"
        self._daemons = []

    def _start(self, program, *flags):
        log = self.folder / f"{program}.log"
        self._daemons.append(self._etcd.host.daemon([program, *flags], log, self._env))

    def _configure(self):
        token = secrets.token_hex()
        (self.folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        make_certificate(self.folder, "server", address="127.0.0.1")
        server = {"server": "https://127.0.0.1:6443", "certificate-authority": "server.pem"}
        config = {
            "clusters": [{"name": "rig", "cluster": server}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "rig", "context": {"cluster": "rig", "user": "admin"}}],
            "current-context": "rig",
        }
        (self.folder / "config").write_text(json.dumps(config))

    def __enter__(self):
        self._configure()
        try:
            self._start(
                "kube-apiserver",
                f"--etcd-servers=http://{self._etcd.endpoints}",
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                "--tls-cert-file=server.pem",
                "--tls-private-key-file=server.key",
                "--token-auth-file=tokens.csv",
                "--service-account-issuer=rig",
                "--service-account-key-file=server.pem",
                "--service-account-signing-key-file=server.key",
                "--disable-admission-plugins=ServiceAccount",
            )
            self.wait_until(lambda: self.ctl("get", "namespace", "default").returncode == 0)
            flags = ["--controllers=job", "--leader-elect=false", "--secure-port=0"]
            self._start("kube-controller-manager", self._config_flag, *flags)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for daemon in self._daemons:
            daemon.kill()
            daemon.wait()

    def wait_until(self, ready):
        await_service(ready, self._daemons, self.folder.glob("*.log"))

    def ctl(self, *args, input=None):
        return subprocess.run(
            [*self._etcd.host.enter, "kubectl", self._config_flag, *map(str, args)],
            input=input,
            cwd=self.folder,
            env=self._env,
            capture_output=True,
            text=True,
        )
