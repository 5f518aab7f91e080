"""Plants bugs in a copy of the tree, one at a time, and expects the simulation to catch each."""

import argparse
import contextlib
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.programs import BUILD, SOURCE

# The set that the tests run.
QUICK_SEEDS = 5000
COPY = BUILD / "planted/source"
COPY_BUILD = BUILD / "planted/build"


@dataclass(frozen=True)
class Bug:
    name: str
    path: str
    right: str
    wrong: str

    def plant_in(self, text: str) -> str:
        if text.count(self.right) != 1:
            raise ValueError(f"{self.name}: {self.path} must have `{self.right}` exactly once")
        return text.replace(self.right, self.wrong)


# Those of one library are together, since each change of library rebuilds two.
BUGS = [
    Bug("atomic-runs-twice", "rocev2/rc/responder.cpp",
        "if (!replies_.repeat(request))",
        "if (request.info().operation == Operation::kAtomic) execute_atomic(request);"
        "else if (!replies_.repeat(request))"),
    Bug("psn-does-not-wrap", "rocev2/rc/responder.cpp",
        "ahead = request.psn - expected_psn_;",
        "ahead = int32_t(request.psn.value() - expected_psn_.value());"),
    Bug("msn-counts-packets", "rocev2/rc/responder.cpp",
        "if (!info.has(kLast)) return hold_.release();",
        "if (!info.has(kLast)) return ++msn_, hold_.release();"),
    Bug("fence-is-ignored", "rocev2/rc/requester.cpp",
        "if ((wqe.flags & IBV_SEND_FENCE) != 0 && !fetches_.empty()) return false;", ""),
    Bug("rnr-wait-has-no-timer", "rocev2/rc/requester.hpp",
        "std::min(rnr_end_, window_.lease_end())", "window_.lease_end()"),
    Bug("icrc-is-not-checked", "rocev2/wire/admit.hpp",
        "if (!ip_ids.verify(datagram, now)) return Drop::kBadIcrc;", ""),
    Bug("expected-icrc-is-not-checked", "rocev2/engine.cpp",
        "if (!ip_ids_.verify(datagram, error, now)) {", "if (false) {"),
    Bug("repeated-req-is-new", "rocev2/cm/manager.cpp",
        "by_peer_[{request.from, message.local_id}] = &passive;", ""),
    Bug("region-has-a-byte-more", "stack/rdma/memory.cpp",
        "grant->covers(iova, length)", "grant->covers(iova, length - (length != 0))"),
    Bug("invalidated-key-works", "stack/rdma/memory.cpp",
        "grant == nullptr || !grant->valid", "grant == nullptr"),
    Bug("tcp-joins-across-a-hole", "stack/net/tcp/reassembly.cpp",
        "island.end < joined.begin || island.begin > joined.end", "island.end < joined.begin"),
    Bug("one-read-beyond-ord", "ddp/requester.cpp",
        "in_flight < qp_.attributes().max_rd_atomic",
        "in_flight <= qp_.attributes().max_rd_atomic"),
    Bug("disconnect-is-not-told", "ddp/connection.cpp",
        "if (std::exchange(owes_disconnect_, false)) report(kDisconnected, -error);", ""),
]


def run_quietly(*argv: str | Path) -> None:
    result = subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode != 0:
        sys.exit(f"planted: {argv[0]} failed:\n{result.stdout}")


def copy_tree() -> None:
    """Leaves the files that have not changed alone, so that they are not compiled again."""
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "-z"]
    for name in subprocess.check_output(listing, cwd=SOURCE, text=True).split("\0"):
        original, copy = SOURCE / name, COPY / name
        if original.is_file() and not (copy.exists()
                                       and copy.read_bytes() == original.read_bytes()):
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(original.read_bytes())


def configure() -> None:
    """Not as a release, whose link-time optimisation would compile everything for each bug."""
    run_quietly("cmake", "-S", COPY, "-B", COPY_BUILD, "-G", "Ninja", "-DSOFTRNIC_DPDK=OFF",
                "-DCMAKE_BUILD_TYPE=None", "-DCMAKE_CXX_FLAGS=-O1 -D_GLIBCXX_ASSERTIONS -w")


def build(jobs: int) -> None:
    run_quietly("cmake", "--build", COPY_BUILD, "--parallel", str(jobs), "--target", "world")


@contextlib.contextmanager
def planted(bug: Bug) -> Iterator[None]:
    path = COPY / bug.path
    original = path.read_text()
    path.write_text(bug.plant_in(original))
    try:
        yield
    finally:
        path.write_text(original)


@dataclass(frozen=True)
class Failure:
    seed: int
    message: str
    pcap: bytes


def first_failure(first: int, count: int) -> Failure | None:
    with tempfile.TemporaryDirectory() as directory:
        result = subprocess.run([COPY_BUILD / "tests/simulation/world", str(first), str(count)],
                                cwd=directory, stdout=subprocess.PIPE, text=True)
        if result.returncode == 0:
            return None
        found = re.match(r"seed (\d+): (.*?) \(", result.stdout)
        if found is None:
            sys.exit(f"planted: the simulation failed without naming a seed:\n{result.stdout}")
        return Failure(int(found[1]), found[2],
                       Path(directory, f"seed-{found[1]}.pcap").read_bytes())


def is_caught(bug: Bug, seeds: int, jobs: int) -> bool:
    with planted(bug):
        build(jobs)
    failure = first_failure(0, seeds)
    if failure is None:
        print(f"{bug.name}: NOT CAUGHT in {seeds} seeds", flush=True)
        return False
    replays = first_failure(failure.seed, 1) == failure
    print(f"{bug.name}: seed {failure.seed}: {failure.message}"
          f"{'' if replays else '; BUT IT DOES NOT REPLAY'}", flush=True)
    return replays


def main() -> None:
    names = [bug.name for bug in BUGS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="BUG",
                        help=f"some of {', '.join(names)}")
    parser.add_argument("--seeds", type=int, default=QUICK_SEEDS, help="how many may be tried")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()

    copy_tree()
    configure()
    build(arguments.jobs)
    if failure := first_failure(0, arguments.seeds):
        sys.exit(f"planted: seed {failure.seed} fails with no bug planted: {failure.message}")
    caught = [is_caught(bug, arguments.seeds, arguments.jobs)
              for bug in BUGS if bug.name in arguments.only]
    print(f"{sum(caught)} of {len(caught)} bugs were caught")
    sys.exit(0 if all(caught) else 1)


if __name__ == "__main__":
    main()
