"""Hosts on one switch: namespaces, each with its own addresses, host name and hosts file.

The namespaces have no names and no way out, and last only as long as the process that made them.
"""

import functools
import os
import shutil
import subprocess
import time

PATH = os.environ["PATH"] + ":/usr/sbin:/sbin"
UNSHARE = ["unshare", "--net", "--uts", "--mount"]


def missing(*programs):
    """The reason why a rig that needs these programs cannot run, if there is one."""
    absent = [name for name in programs if not shutil.which(name, path=PATH)]
    return f"not installed: {', '.join(absent)}" if absent else None


@functools.cache
def obstacle():
    if reason := missing("ip", "unshare", "nsenter", "setpriv"):
        return reason
    trial = subprocess.run([*UNSHARE, "true"], capture_output=True, text=True)
    return f"cannot make namespaces: {trial.stderr.strip()}" if trial.returncode else None


def await_service(ready, daemons, logs):
    deadline = time.monotonic() + 120
    while not ready():
        if time.monotonic() > deadline or any(daemon.poll() is not None for daemon in daemons):
            tails = [f"{log}:\n{log.read_text()[-2000:]}" for log in logs]
            raise RuntimeError("the rig did not start\n" + "\n".join(tails))
        time.sleep(0.05)


class Host:
    def __init__(self, folder, name, number):
        self.name = name
        self.address = f"10.77.0.{number}"
        self.address6 = f"fd77::{number}"
        self.hosts_file = folder / f"{name}.hosts"
        self.hosts_file.touch()
        script = f"""
            echo {name} >/proc/sys/kernel/hostname
            mount --bind "$0" /etc/hosts
            [ ! -e /etc/resolv.conf ] || mount --bind /dev/null /etc/resolv.conf
            ip link set lo up
            echo ready
            exec cat"""
        self._holder = subprocess.Popen(
            [*UNSHARE, "sh", "-ec", script, self.hosts_file],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"PATH": PATH},
        )
        if not self._holder.stdout.readline():
            raise RuntimeError(f"could not make the host {name}")
        self.pid = self._holder.pid
        #: What to put before a command, to run it on this host.
        self.enter = ["nsenter", f"--target={self.pid}", "--net", "--uts", "--mount", "--wd=."]

    def shell(self, script):
        subprocess.run([*self.enter, "sh", "-ec", script], env={"PATH": PATH}, check=True)

    def daemon(self, argv, log, env=None):
        """Starts a service that dies with this process, at the latest."""
        with log.open("ab") as output:
            return subprocess.Popen(
                [*self.enter, "setpriv", "--pdeathsig=KILL", *map(str, argv)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=log.parent,
                env={"PATH": PATH, **(env or {})},
            )

    def know(self, names):
        """Replaces what this host's names resolve to."""
        lines = [f"{address} {name}\n" for name, address in names.items()]
        self.hosts_file.write_text("127.0.0.1 localhost\n" + "".join(lines))

    def close(self):
        self._holder.communicate()


class Hosts(list):
    """node0, node1 and so on. `switch` joins them, and is a host too: services run there."""

    def __init__(self, folder, count):
        super().__init__(Host(folder, f"node{i}", i + 1) for i in range(count))
        self.switch = Host(folder, "switch", 254)
        self.switch.shell("ip link add eth0 address 02:00:00:00:00:fe type bridge")
        self.names = {host.name: host.address for host in [*self, self.switch]}
        for host in self:
            self.switch.shell(f"ip link add {host.name} type veth peer name eth0 netns {host.pid}")
            self.switch.shell(f"ip link set {host.name} master eth0 up")
        for host in [*self, self.switch]:
            host.know(self.names)
            host.shell(f"""
                ip address add {host.address}/24 dev eth0
                [ ! -e /proc/net/if_inet6 ] || ip address add {host.address6}/64 dev eth0 nodad
                ip link set eth0 up""")

    def cut(self, host):
        """Its packets vanish, and nobody is told."""
        self.switch.shell(f"ip link set {host.name} nomaster")

    def mend(self, host):
        self.switch.shell(f"ip link set {host.name} master eth0")

    def part(self, host, other):
        """Cuts the way between these two alone."""
        for near, far in (host, other), (other, host):
            near.shell(f"""
                nft add table ip rig
                nft add chain ip rig input '{{ type filter hook input priority 0; }}'
                nft add rule ip rig input ip saddr {far.address} drop""")

    def reunite(self):
        for host in [*self, self.switch]:
            host.shell("nft flush ruleset")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for host in [*self, self.switch]:
            host.close()
