"""perftest between two QEMU guests: on Linux's rxe or siw, and on softrnic in the same guests."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from bench.experiment import Experiment, Quantity, Sample, require_positive, size_name
from bench.perftest import measure
from bench.rig import IWARP, PROGRAMS, ROCE, Pacer, Rig
from harness.programs import SOURCE, End, run_pair

KERNEL_PEER = str(SOURCE / "tests/interop/kernel-peer")
# softrnic's options that match each driver's. A guest's rxe module always holds UDP port 4791.
DRIVERS = {
    "rxe": ["--transport", "roce", "--udp-port", "4792"],
    "siw": ["--transport", "iwarp", "--mpa-crc", "off"],
    "siw-crc": ["--transport", "iwarp", "--mpa-crc", "on"],
}
# Room for a path MTU of 4096, as on memif.
MTU = 4200
# QEMU translates code as it first runs, and that must be a small part of a sample.
SLOWNESS = 4


def kernel_peer(*argv: str) -> str:
    result = subprocess.run([KERNEL_PEER, *argv], capture_output=True, text=True)
    if result.returncode != 0:
        raise RuntimeError(f"kernel-peer {' '.join(argv)}:\n{result.stdout}{result.stderr}")
    return result.stdout.strip()


@contextlib.contextmanager
def two_guests(rig: Rig, driver: str, rounds: int) -> Iterator[Rig]:
    """Each has one virtual CPU, so that each has a core."""
    network = f"bench{os.getpid()}"
    names = [f"{network}-server", f"{network}-client"]
    seconds = rig.seconds * SLOWNESS
    # In case we are killed, and cannot stop them.
    lifetime = round((rounds + 3) * (120 + 8 * seconds))
    options = [f"--{driver}", "--net", network, "--mtu", str(MTU), "--ttl", str(lifetime),
               "--ro", str(rig.softrnic.parents[1]), "--ro", str(PROGRAMS)]
    try:
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda name: kernel_peer("up", name, *options), names))
        yield replace(rig, guests=names, pacer=Pacer(seconds))
    finally:
        kernel_peer("down", *names)
    # Their console logs stay only if they did not boot.
    for name in names:
        shutil.rmtree(Path(kernel_peer("info", name, "console")).parent)


def end_in(guest: str) -> End:
    """Nothing else listens in a guest, and an iWARP listener is a TCP socket."""
    def listeners() -> str:
        return kernel_peer("run", guest, "--", "ss", "-Hltn")

    return End([KERNEL_PEER, "run", guest], lambda port: f":{port} " in listeners(),
               kernel_peer("info", guest, "addr"), cm_listens=lambda: bool(listeners()))


@dataclass(frozen=True)
class BarePingPong(Experiment):
    """The packets of `ib_send_lat`, on plain sockets."""

    driver: str

    @property
    def name(self) -> str:
        return f"bare ping-pong beside {self.driver}"

    @property
    def guest_driver(self) -> str:
        return self.driver

    def sample(self, rig: Rig) -> Sample:
        server, client = map(end_in, rig.guests)
        output = run_pair(server, client, [str(PROGRAMS / "bare_ping_pong"),
                                           ROCE if self.driver == "rxe" else IWARP,
                                           str(rig.seconds)])
        latency = float(output.split()[-1])
        require_positive(output, latency)
        return {Quantity.MEDIAN: latency}


@dataclass(frozen=True)
class BareStream(Experiment):
    """RoCE's packets of `ib_write_bw`, on plain sockets."""

    @property
    def name(self) -> str:
        return "bare stream beside rxe"

    @property
    def guest_driver(self) -> str:
        return "rxe"

    def sample(self, rig: Rig) -> Sample:
        server, client = map(end_in, rig.guests)
        output = run_pair(server, client, [str(PROGRAMS / "bare_stream"), str(rig.pacer.seconds)])
        bandwidth = float(output.split()[-1])
        require_positive(output, bandwidth)
        return {Quantity.BANDWIDTH: bandwidth}


@dataclass(frozen=True)
class GuestPerftest(Experiment):
    driver: str
    on_softrnic: bool
    program: str
    size: int

    @property
    def name(self) -> str:
        stack = f"softrnic as {self.driver}" if self.on_softrnic else self.driver
        return f"{stack} {self.program} {size_name(self.size)}"

    @property
    def guest_driver(self) -> str:
        return self.driver

    def sample(self, rig: Rig) -> Sample:
        server, client = (self.prepare(rig, guest) for guest in rig.guests)
        argv = [self.program, *(["-x", "1"] if self.driver == "rxe" else ["-R"]),
                "-s", str(self.size)]
        return rig.pacer.fill(self, 300, lambda count: measure((server, client), argv, count))

    def prepare(self, rig: Rig, guest: str) -> End:
        """Leaves one device in the guest, since rdma_cm would prefer the kernel's to ours."""
        def run(*argv: str) -> str:
            return kernel_peer("run", guest, "--", *argv)

        kind = self.driver.removesuffix("-crc")
        exists = f"[ -e /sys/class/infiniband/{kind}0 ]"
        run("sh", "-c", f"! {exists} || rdma link delete {kind}0" if self.on_softrnic
            else f"{exists} || rdma link add {kind}0 type {kind} netdev eth0")
        end = end_in(guest)
        if not self.on_softrnic:
            return end
        return replace(end, prefix=[*end.prefix, "--", str(rig.softrnic), "run"],
                       options=["--netdev", "eth0", *DRIVERS[self.driver]])
