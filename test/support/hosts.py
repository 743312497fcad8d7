"""A second host: another network namespace, behind a link of limited rate. It needs root."""

import os
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from support.processes import wait_for

ADDRESS = "10.77.0.1"


class OtherHost:
    """Run a command there by putting `prefix` before it."""

    def __init__(self, pid):
        # Without this, Fast DDS would go round the link through shared memory.
        self.prefix = [
            "nsenter",
            f"--target={pid}",
            "--net",
            "env",
            "FASTDDS_BUILTIN_TRANSPORTS=UDPv4",
        ]
        _run([], f"ip link add near type veth peer name far netns {pid}")
        for (prefix, end), number in zip(self._ends(), (1, 2), strict=True):
            _run(prefix, f"ip address add 10.77.0.{number}/24 dev {end}")
            for name in ("lo", end):
                _run(prefix, f"ip link set {name} up")
            _run(prefix, f"ip route add 224.0.0.0/4 dev {end}")

    def _ends(self):
        return ([], "near"), (self.prefix, "far")

    def limit(self, rate):
        """In bits a second, each way. A rate of 8 cuts the link, as a Wi-Fi out of range does."""
        queue = "latency 50ms burst 16kb" if rate > 8 else "limit 1 burst 1"
        for prefix, end in self._ends():
            _run(prefix, f"tc qdisc replace dev {end} root tbf rate {rate}bit {queue}")

    def unlimit(self):
        for prefix, end in self._ends():
            _run(prefix, f"tc qdisc delete dev {end} root")

    def bytes(self):
        """That have crossed, both ways, headers included."""
        (line,) = (
            each for each in Path("/proc/net/dev").read_text().splitlines() if "near:" in each
        )
        counts = line.partition(":")[2].split()
        return int(counts[0]) + int(counts[8])


def _run(prefix, command):
    subprocess.run([*prefix, *command.split()], check=True)


@contextmanager
def other_host():
    """This process must be in a namespace of its own, since DDS then searches the subnet."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise SystemExit("run this under `unshare --net`, so that DDS cannot reach a real network")
    with subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE) as holder:
        ours = os.readlink("/proc/self/ns/net")
        wait_for(lambda: os.readlink(f"/proc/{holder.pid}/ns/net") != ours, "the namespace")
        os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "SUBNET"
        yield OtherHost(holder.pid)
