"""Measures perftest on each link beside the kernel's own loopback, in interleaved rounds."""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from harness.hosts import Host, Network, wait_for
from harness.programs import (
    BUILD, End, bandwidth, free_port, latency, on_iwarp, on_loopback, on_memif, softrnic_end,
    started,
)

PING_PONG = "udp-ping-pong"
TCP_PING_PONG = "tcp-ping-pong"
TCP = "tcp-stream"
GSO = "udp-gso-stream"


@dataclass(frozen=True)
class Mark:
    figure: str
    baseline: str
    ratio: float

    @property
    def is_latency(self) -> bool:
        return self.baseline in (PING_PONG, TCP_PING_PONG)


MARKS = [
    Mark("memif ib_send_lat", PING_PONG, 0.4),
    Mark("memif ib_write_bw", TCP, 1.0),
    Mark("memif ib_write_lat", PING_PONG, 10),
    Mark("memif ib_write_lat mean", PING_PONG, 20),
    Mark("sockets ib_send_lat", PING_PONG, 2),
    Mark("sockets ib_write_bw", GSO, 0.5),
    Mark("sockets ib_write_lat", PING_PONG, 10),
    Mark("sockets ib_write_lat mean", PING_PONG, 20),
    Mark("sockets iWARP ib_send_lat", TCP_PING_PONG, 1.4),
    Mark("sockets iWARP ib_write_bw", TCP, 0.7),
    Mark("memif iWARP ib_send_lat", TCP_PING_PONG, 0.4),
    Mark("memif iWARP ib_write_bw", TCP, 1.0),
]


def measure_round(host: Host, links: dict[str, tuple[End, End]]) -> dict[str, float]:
    """Each baseline runs next to the figures that are compared with it."""
    def baseline(name: str) -> float:
        return float(host.run(str(BUILD / "tools/baseline"), name))

    figures = {TCP_PING_PONG: baseline(TCP_PING_PONG)}
    for link, ends in links.items():
        figures[f"{link} iWARP ib_send_lat"], _ = latency(on_iwarp(ends), "ib_send_lat", 60_000)
    for link, ends in links.items():
        figures[f"{link} iWARP ib_write_bw"] = bandwidth(on_iwarp(ends), "ib_write_bw", 30_000)
    for link, stream in (("memif", TCP), ("sockets", GSO)):
        figures[stream] = baseline(stream)
        figures[f"{link} ib_write_bw"] = bandwidth(links[link], "ib_write_bw", 30_000)
    figures[PING_PONG] = baseline(PING_PONG)
    for link, ends in links.items():
        iterations = 200_000 if link == "memif" else 40_000
        figures[f"{link} ib_send_lat"], _ = latency(ends, "ib_send_lat", iterations)
        write = f"{link} ib_write_lat"
        figures[write], figures[f"{write} mean"] = latency(ends, "ib_write_lat", iterations)
    return figures


def idle_share(end: End, seconds: float = 2) -> float:
    """The part of a core that a program uses while it has a QP and waits for a client."""
    port = free_port()
    with started(end.command("ibv_rc_pingpong", "-g", "1", "-p", str(port))) as server:
        wait_for(lambda: end.listens(port), "the server")

        def cpu_seconds() -> float:
            files = Path(f"/proc/{server.popen.pid}/task").glob("*/schedstat")
            return sum(int(file.read_text().split()[0]) for file in files) / 1e9

        before = cpu_seconds()
        time.sleep(seconds)
        return (cpu_seconds() - before) / seconds


def summary(values: list[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.1f}-{max(values):.1f})"


def report(samples: dict[str, list[float]]) -> None:
    row = "{:<26} {:<5} {:<20} {:<15} {:<20} {:>5}  {}".format
    print(row("test", "unit", "median (range)", "baseline", "median (range)", "ratio", "mark"))
    for mark in MARKS:
        ours, theirs = samples[mark.figure], samples[mark.baseline]
        ratio = statistics.median(ours) / statistics.median(theirs)
        met = ratio <= mark.ratio if mark.is_latency else ratio >= mark.ratio
        verdict = f"{'<=' if mark.is_latency else '>='} {mark.ratio}: {'met' if met else 'MISSED'}"
        unit = "us" if mark.is_latency else "Gb/s"
        print(row(mark.figure, unit, summary(ours), mark.baseline, summary(theirs),
                  f"{ratio:.2f}", verdict))


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev bench", description=__doc__)
    parser.add_argument("--rounds", type=int, default=9, choices=range(1, 100), metavar="N")
    rounds = parser.parse_args().rounds
    # The marks are for two cores.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    samples: dict[str, list[float]] = defaultdict(list)
    with Network() as network, tempfile.TemporaryDirectory() as directory:
        host = network.add_host_if_allowed()
        end = softrnic_end(host, [str(BUILD / "bin/softrnic")])
        links = {"memif": on_memif(end, Path(directory)), "sockets": on_loopback(end)}
        for number in range(1, rounds + 1):
            print(f"round {number} of {rounds}", file=sys.stderr)
            for name, value in measure_round(host, links).items():
                samples[name].append(value)
        report(samples)
        for link, (server, _) in links.items():
            print(f"{link}, idle: {idle_share(server):.2%} of a core")


if __name__ == "__main__":
    main()
