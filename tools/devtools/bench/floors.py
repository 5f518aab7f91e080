"""What the machine allows without RDMA: the kernel's sockets, and bare memif."""

from dataclasses import dataclass

from bench.experiment import Experiment, Figure, Quantity, Sample, require_positive
from bench.rig import PROGRAMS, Rig
from harness.programs import started


@dataclass(frozen=True)
class Floor(Experiment):
    title: str
    program: str
    test: str
    quantity: Quantity

    @property
    def name(self) -> str:
        return self.title

    def sample(self, rig: Rig) -> Sample:
        argv = [str(PROGRAMS / self.program), *self.test.split(), "--seconds", str(rig.seconds)]
        socket = rig.directory / "bare.sock"
        socket.unlink(missing_ok=True)
        if self.program == "bare_memif":
            argv.append(str(socket))
        host = rig.host
        if self.test.endswith("between-hosts"):
            host, peer = rig.veth_hosts()
            argv += ["--peer", str(peer.pid), "--address", "192.0.2.1"]
        with started(host.command(*argv)) as process:
            output = process.finish(rig.seconds + 30)
        value = float(output.split()[-1])
        require_positive(output, value)
        return {self.quantity: value}


def floor(title: str, program: str, test: str, quantity: Quantity) -> Figure:
    return Floor(title, program, test, quantity)[quantity]


CACHE_LINE = floor("a cache line between the cores", "baseline", "cache-line", Quantity.MEDIAN)
UDP_PING_PONG = floor("UDP ping-pong", "baseline", "udp-ping-pong", Quantity.MEDIAN)
TCP_PING_PONG = floor("TCP ping-pong", "baseline", "tcp-ping-pong", Quantity.MEDIAN)
TCP_STREAM = floor("TCP stream", "baseline", "tcp-stream", Quantity.BANDWIDTH)
ONE_CORE_PING_PONG = floor("blocking TCP ping-pong on one core", "baseline",
                           "tcp-ping-pong-on-one-core", Quantity.MEDIAN)
VETH_STREAM = floor("TCP stream on the veth", "baseline", "tcp-stream-between-hosts",
                    Quantity.BANDWIDTH)
VETH_FPDUS = floor("bare FPDUs", "baseline", "fpdus-between-hosts", Quantity.BANDWIDTH)
GSO_STREAM = floor("UDP GSO stream", "baseline", "udp-gso-stream", Quantity.BANDWIDTH)
MEMIF_RATE = floor("bare memif small frames", "bare_memif", "packet-rate", Quantity.RATE)
MEMIF_STREAM = floor("bare memif, copy and CRC", "bare_memif", "copy-and-crc", Quantity.BANDWIDTH)
RING_PING_PONG = floor("bare ping-pong in place", "bare_rings", "ping-pong", Quantity.MEDIAN)
RING_WRITES = floor("bare small WRITEs in place", "bare_rings", "small-writes", Quantity.RATE)
RING_FPDUS = floor("bare FPDUs in place", "bare_rings", "fpdus", Quantity.BANDWIDTH)
RING_WRITES_1500 = floor("bare WRITEs in place at MTU 1500", "bare_rings", "writes-at-mtu-1500",
                         Quantity.BANDWIDTH)
RING_FPDUS_1500 = floor("bare FPDUs in place at MTU 1500", "bare_rings", "fpdus-at-mtu-1500",
                        Quantity.BANDWIDTH)
LONG_TRAINS = floor("bare trains of 64 KiB WRITEs", "bare_trains", "long-between-hosts",
                    Quantity.BANDWIDTH)
READ_TRAINS = floor("bare trains of 64 KiB READs", "bare_trains", "reads-between-hosts",
                    Quantity.BANDWIDTH)
SHORT_TRAINS = floor("bare trains of 4 KiB WRITEs", "bare_trains", "short-between-hosts",
                     Quantity.BANDWIDTH)
MANY_CONNECTIONS = floor("1000 bare connections", "bare_connections", "", Quantity.BANDWIDTH)
