"""Hosts in network namespaces, on a bridge in one more. Nothing is added to the machine's own network."""

import os
import subprocess
from contextlib import ExitStack

HUB_ADDRESS = "10.77.0.1"


def _ip(namespace, *words):
    subprocess.run(["ip", "-n", namespace, *words], check=True)


class Network(ExitStack):
    def __init__(self, hosts, prefix=None):
        super().__init__()
        self.hosts, self.prefix = hosts, prefix or f"planyard-{os.getpid()}"
        self._hub = f"{self.prefix}-hub"

    def make(self):
        for name in ("hub", *self.hosts):
            subprocess.run(["ip", "netns", "add", f"{self.prefix}-{name}"], check=True)
            self.callback(subprocess.run, ["ip", "netns", "delete", f"{self.prefix}-{name}"], check=True)
            _ip(f"{self.prefix}-{name}", "link", "set", "lo", "up")
        _ip(self._hub, "link", "add", "bridge0", "up", "type", "bridge")
        _ip(self._hub, "address", "add", f"{HUB_ADDRESS}/24", "dev", "bridge0")
        for number, name in enumerate(self.hosts, 2):
            own = f"{self.prefix}-{name}"
            _ip(self._hub, "link", "add", f"to-{name}", "up", "type", "veth", "peer", "name", "eth0", "netns", own)
            _ip(own, "address", "add", f"10.77.0.{number}/24", "dev", "eth0")
            _ip(own, "link", "set", "eth0", "up")
            self.let_back(name)

    def inside(self, name):
        """What to put before a command."""
        return ["nsenter", f"--net=/run/netns/{self.prefix}-{name}"]

    def cut_off(self, name):
        """Its link stays up, so its packets vanish in silence."""
        _ip(self._hub, "link", "set", f"to-{name}", "nomaster")

    def let_back(self, name):
        _ip(self._hub, "link", "set", f"to-{name}", "master", "bridge0")
