"""Hosts on this machine, each with a name and a network stack of its own, joined by a switch.

The switch is in a namespace too, so the machine's own network is neither changed nor reachable.
"""

import shutil
import subprocess

from jobs import wait_until

# Interfaces by name, on ranges that are reserved for examples.
NETWORKS = {"first": "192.0.2", "second": "198.51.100"}


def why_not_possible():
    """Nothing if this machine and this user can make hosts."""
    if missing := [tool for tool in ("unshare", "nsenter", "ip", "nft") if not shutil.which(tool)]:
        return f"{', '.join(missing)} not found: run `scripts/install-packages network`"
    trial = "ip link add type veth && ip link add type bridge && nft add table ip trial"
    result = subprocess.run(["unshare", "--net", "--uts", "sh", "-c", trial], capture_output=True)
    if result.returncode:
        return f"network namespaces are not permitted here: {result.stderr.decode().strip()}"
    return None


class Namespace:
    """It lasts until it is closed, or this process ends."""

    def __init__(self):
        self.keeper = subprocess.Popen(
            ["unshare", "--net", "--uts", "sh", "-c", "echo made && exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.keeper.stdout.readline() == b"made\n"
        self.enter = ["nsenter", f"--target={self.keeper.pid}", "--net", "--uts"]

    def run(self, script):
        return subprocess.check_output([*self.enter, "sh", "-ec", script], text=True)

    def close(self):
        self.keeper.communicate()


class Host(Namespace):
    def __init__(self, switch, number):
        super().__init__()
        self.switch = switch
        self.number = number
        # Each host would otherwise take all of the machine's cores for its own.
        self.enter += ["env", "OMP_NUM_THREADS=1"]
        self.name = f"host-{number}.invalid"
        self.run(f"echo {self.name} > /proc/sys/kernel/hostname; ip link set lo up")
        for network in NETWORKS:
            port = f"{network}{number}"
            switch.run(f"ip link add {port} type veth peer name {network} netns {self.keeper.pid}")
            switch.run(f"ip link set {port} master {network} up")
            self.run(f"ip address add {self.address(network)}/24 dev {network}")
            self.run(f"ip link set {network} up")
        wait_until(lambda: self.run("ip link").count("state UP") == len(NETWORKS), "its links")

    def address(self, network="first"):
        return f"{NETWORKS[network]}.{self.number + 1}"

    def unplug(self):
        self._set_ports("down")

    def drop(self, direction):
        """Loses all packets that are its `input` from other hosts, or its `output` to them."""
        # In the switch, since a host's own firewall would tell the sender of each loss.
        side = {"input": "oifname", "output": "iifname"}[direction]
        self.switch.run(f"""
            nft add table bridge faults
            nft add chain bridge faults lose '{{ type filter hook forward priority 0; }}'
            nft add rule bridge faults lose {side} first{self.number} ether type ip drop
        """)

    def heal(self):
        self._set_ports("up")
        self.switch.run("nft flush ruleset")

    def _set_ports(self, state):
        for network in NETWORKS:
            self.switch.run(f"ip link set {network}{self.number} {state}")


class Switch(Namespace):
    def __init__(self):
        super().__init__()
        self.hosts = []
        for network in NETWORKS:
            self.run(f"ip link add {network} up type bridge")

    def add_hosts(self, count):
        for _ in range(count):
            self.hosts.append(Host(self, len(self.hosts)))
        return self.hosts[-count:]

    def close(self):
        for host in self.hosts:
            host.close()
        super().close()
