"""Measures perftest on each link beside floors and peers, in interleaved rounds."""

import argparse
import dataclasses
import json
import os
import re
import resource
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from bench import floors, rows
from bench.curves import curves
from bench.placement import Placement
from bench.record import record
from bench.rig import Pacer, Rig
from bench.schedule import in_order, run
from bench.table import table
from bench.verdict import Row
from harness.hosts import IS_ROOT, Host, Network, NoNamespaces, join
from harness.programs import BUILD


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text, re.IGNORECASE)
    except re.error as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tools/dev bench", description=__doc__, allow_abbrev=False,
        epilog="The exit status is 1 if a measurement failed, and 0 even if a target is missed.")
    add = parser.add_argument
    add("--rounds", type=int, default=9, choices=range(1, 100), metavar="N",
        help="samples of each figure (default: 9)")
    add("--seconds", type=float, default=0.5, metavar="S",
        help="the measured time of one sample (default: 0.5)")
    add("--only", type=pattern, default="", metavar="REGEX",
        help="the rows and curves whose line in --list matches, in any case")
    add("--cache-line", type=float, nargs=2, metavar=("LEAST", "MOST"),
        help="keep only the samples before and after which a cache line takes so many microseconds "
             "between the cores")
    add("--list", action="store_true", help="name what would be measured, and stop")
    add("--guests", action="store_true",
        help="also compare with rxe and siw between two QEMU guests; slow, and needs root")
    add("--json", type=Path, metavar="FILE", help="write every sample, and the machine")
    add("--plot", type=Path, metavar="FILE",
        help="also measure by message size, and draw that as PNG, SVG or PDF")
    add("--build", type=Path, default=BUILD, metavar="DIR",
        help="measure the softrnic of another build tree or installation")
    add("--verbose", action="store_true", help="print each sample as it is taken")
    return parser


def check(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> None:
    """Now, rather than after minutes of measuring."""
    if not 0.01 <= arguments.seconds <= 30:
        parser.error("--seconds must be from 0.01 to 30")
    if not (arguments.build / "bin/softrnic").exists():
        parser.error(f"--build: there is no {arguments.build}/bin/softrnic")
    if arguments.guests and not (IS_ROOT or arguments.list):
        parser.error("--guests needs root")
    for file in (arguments.json, arguments.plot):
        if file and not os.access(file.parent, os.W_OK):
            parser.error(f"cannot write {file}")
    if arguments.plot and arguments.plot.suffix not in (".png", ".svg", ".pdf"):
        parser.error("--plot needs a name that ends in .png, .svg or .pdf")


def line_of(title: str, row: Row) -> str:
    baseline = f" / {row.baseline.experiment.name}" if row.baseline else ""
    return f"[{title}] {row.name}{baseline}"


def limit_to_two_cores() -> None:
    """The targets are for two cores."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])


def allow_many_files() -> None:
    """iWARP on sockets has one for each QP."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def add_neighbours(network: Network) -> list[Host]:
    try:
        hosts = [network.add_host(), network.add_host()]
    except NoNamespaces:
        return []
    join(hosts[0], hosts[1])
    return hosts


def cache_line_probe(rig: Rig) -> Callable[[], float]:
    brief = dataclasses.replace(rig, pacer=Pacer(0.01))
    return lambda: floors.CACHE_LINE.experiment.sample(brief)[floors.CACHE_LINE.quantity]


def main() -> int:
    parser = make_parser()
    arguments = parser.parse_args()
    check(parser, arguments)
    wanted = arguments.only.search
    sections = {title: chosen for title, every in rows.sections(arguments.guests).items()
                if (chosen := [row for row in every if wanted(line_of(title, row))])}
    plotted = [curve for curve in curves() if arguments.plot and wanted(curve.name)]
    names = [line_of(title, row) for title, chosen in sections.items() for row in chosen]
    names += [curve.name for curve in plotted]
    if not names or (arguments.plot and not plotted):
        parser.error(f"--only matches no {'curve' if names else 'row'}; see --list")
    if arguments.list:
        print(*names, sep="\n")
        return 0

    experiments = in_order([*(row.figures for chosen in sections.values() for row in chosen),
                            *zip(*(curve.figures for curve in plotted))])
    limit_to_two_cores()
    allow_many_files()
    with Network() as network, tempfile.TemporaryDirectory() as directory:
        rig = Rig(network.add_host_if_allowed(), arguments.build.resolve() / "bin/softrnic",
                  Path(directory), Pacer(arguments.seconds), add_neighbours(network))
        placement = arguments.cache_line and Placement(cache_line_probe(rig), *arguments.cache_line)
        results = run(experiments, rig, arguments.rounds, arguments.verbose, placement)

    if sections:
        print(table(sections, results.samples))
    if arguments.json:
        arguments.json.write_text(json.dumps(record(sections, results, rig), indent=1) + "\n")
    if plotted:
        from bench.plot import plot  # matplotlib takes a second to load.
        plot(plotted, results.samples, arguments.plot)
    return 1 if results.errors else 0


if __name__ == "__main__":
    sys.exit(main())
