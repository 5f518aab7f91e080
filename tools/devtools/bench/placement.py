"""Takes samples only while the two cores are as near to each other as was asked for."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from bench.experiment import BadSample, Sample


@dataclass(frozen=True)
class Placement:
    """A hypervisor may move virtual cores to and from a shared cache every few seconds."""

    # Returns the microseconds that a cache line takes between the cores just now.
    probe: Callable[[], float]
    least: float
    most: float
    patience: float = 300
    pause: float = 0.1

    def holds(self) -> bool:
        return self.least <= self.probe() <= self.most

    def take(self, sample: Callable[[], Sample]) -> Sample:
        """Only the probes decide whether a sample counts, never its own figures."""
        limit = time.monotonic() + self.patience
        while time.monotonic() < limit:
            if not self.holds():
                time.sleep(self.pause)
                continue
            taken = sample()
            if self.holds():
                return taken
        raise BadSample(f"for {self.patience:g} s, a cache line has not taken from {self.least:g} "
                        f"to {self.most:g} us both before and after a sample")
