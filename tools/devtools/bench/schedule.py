"""Runs experiments in interleaved rounds, and keeps their samples."""

import contextlib
import functools
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from bench.experiment import Experiment, Figure
from bench.guests import two_guests
from bench.placement import Placement
from bench.rig import Rig

FAILURES = (RuntimeError, OSError, ValueError, subprocess.SubprocessError)


@dataclass
class Results:
    samples: dict[Figure, list[float]] = field(default_factory=dict)
    errors: dict[Experiment, str] = field(default_factory=dict)

    def fail(self, experiment: Experiment, error: Exception) -> None:
        """Its earlier samples go too: a median of the runs that survived would flatter it."""
        print(f"{experiment.name} failed: {error}", file=sys.stderr)
        self.errors[experiment] = str(error)
        self.samples = {figure: values for figure, values in self.samples.items()
                        if figure.experiment != experiment}


def in_order(groups: Iterable[Sequence[Figure]]) -> list[Experiment]:
    """Each experiment once, and soon after one that it is compared with: a host's speed drifts."""
    order: list[Experiment] = []
    for figures in groups:
        group = list(dict.fromkeys(figure.experiment for figure in figures))
        place = max((order.index(known) + 1 for known in group if known in order),
                    default=len(order))
        order[place:place] = [new for new in group if new not in order]
    return order


def run_rounds(experiments: Sequence[Experiment], rig: Rig, rounds: int, results: Results,
               verbose: bool, placement: Placement | None) -> None:
    for number in range(1, rounds + 1):
        print(f"round {number} of {rounds}", file=sys.stderr)
        for experiment in experiments:
            if experiment in results.errors:
                continue
            start = time.monotonic()
            try:
                take = functools.partial(experiment.sample, rig)
                sample = placement.take(take) if placement else take()
            except FAILURES as error:
                results.fail(experiment, error)
                continue
            for quantity, value in sample.items():
                results.samples.setdefault(experiment[quantity], []).append(value)
            if verbose:
                values = ", ".join(f"{value:.4g} {kind.unit}" for kind, value in sample.items())
                print(f"{time.monotonic() - start:5.1f} s  {experiment.name}: {values}",
                      file=sys.stderr)


def run(experiments: Sequence[Experiment], rig: Rig, rounds: int, verbose: bool,
        placement: Placement | None = None) -> Results:
    """First those on this host, then those of each pair of guests: even idle guests disturb."""
    results = Results()
    for driver in sorted({each.guest_driver for each in experiments}, key=lambda name: name or ""):
        stage = [each for each in experiments if each.guest_driver == driver]
        if driver:
            print(f"booting two guests with {driver}", file=sys.stderr)
        try:
            with two_guests(rig, driver, rounds) if driver else contextlib.nullcontext(rig) as here:
                run_rounds(stage, here, rounds, results, verbose, placement)
        except FAILURES as error:
            for experiment in stage:
                results.fail(experiment, error)
    return results
