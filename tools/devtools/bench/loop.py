"""Both ends of a connection in one thread: what a message costs, and how threads add up."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from bench.experiment import BadSample, Experiment, Quantity, Sample, require_positive
from bench.rig import PROGRAMS, Rig
from harness.programs import End, output_of, softrnic_end

LOOP_LINKS = ("DPDK", "sockets")
BURST = 32


def loop_end(rig: Rig, link: str, transport: str) -> End:
    end = softrnic_end(rig.host, [str(rig.softrnic)]).with_options("--transport", transport)
    if link == "sockets":
        return end.with_options("--netdev", "lo")
    return end.on_dpdk("net_ring0", "192.0.2.1")


@dataclass(frozen=True)
class Loop(Experiment):
    link: str
    transport: str
    threads: int
    # Each thread makes its own objects. Otherwise the main thread does, on a vector for each.
    own: bool = False

    @property
    def name(self) -> str:
        threads = "1 thread" if self.threads == 1 else f"{self.threads} threads"
        return f"{self.link} {self.transport} loop, {threads}{', own' if self.own else ''}"

    def rate(self, rig: Rig, rounds: int) -> float:
        """Messages a second."""
        end = loop_end(rig, self.link, self.transport)
        output = output_of(end, str(PROGRAMS / "loop"), end.rdma_address, "--threads",
                           str(self.threads), "--burst", str(BURST), "--rounds", str(rounds),
                           *(["--own"] if self.own else []))
        rate = float(output.split()[-1])
        require_positive(output, rate)
        return rate

    def sample(self, rig: Rig) -> Sample:
        def run(rounds: int) -> tuple[Sample, float]:
            rate = self.rate(rig, rounds)
            return {Quantity.RATE: rate / 1e6}, self.threads * rounds * BURST / rate

        return rig.pacer.fill(self, 1000, run)


@dataclass(frozen=True)
class TwoLoops(Experiment):
    """The floor for two threads: two processes, which share only the machine. As with threads, the
    slower one ends the run."""

    link: str
    transport: str

    @property
    def name(self) -> str:
        return f"{self.link} {self.transport} loop, 2 processes"

    def sample(self, rig: Rig) -> Sample:
        one = Loop(self.link, self.transport, 1)

        def run(rounds: int) -> tuple[Sample, float]:
            with ThreadPoolExecutor() as pool:
                slower = min(pool.map(one.rate, [rig] * 2, [rounds] * 2))
            return {Quantity.RATE: 2 * slower / 1e6}, rounds * BURST / slower

        return rig.pacer.fill(self, 1000, run)


@dataclass(frozen=True)
class Instructions(Experiment):
    """callgrind counts two runs of different lengths, so that starting and ending cancel out."""

    transport: str
    burst: int = BURST

    @property
    def name(self) -> str:
        return f"DPDK {self.transport} loop, {self.burst} at a time"

    def sample(self, rig: Rig) -> Sample:
        rounds = 500 if self.burst > 1 else 16000
        more = self.count(rig, 3 * rounds) - self.count(rig, rounds)
        return {Quantity.INSTRUCTIONS: more / (2 * rounds * self.burst)}

    def count(self, rig: Rig, rounds: int) -> int:
        end = loop_end(rig, "DPDK", self.transport)
        output = output_of(end, "valgrind", "--tool=callgrind", "--callgrind-out-file=/dev/null",
                           str(PROGRAMS / "loop"), end.rdma_address, "--burst", str(self.burst),
                           "--rounds", str(rounds))
        if not (total := re.search(r"Collected : (\d+)", output)):
            raise BadSample(f"no count in:\n{output}")
        return int(total[1])
