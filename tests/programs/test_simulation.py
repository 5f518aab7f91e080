"""The simulation of whole endpoints: a quick set of seeds, and that a seed replays exactly."""

import subprocess

import pytest
from harness.programs import BUILD, SOURCE
from planted import BUGS, QUICK_SEEDS


def simulate(directory, first, count, *options, under=()):
    directory.mkdir(exist_ok=True)
    program = BUILD / "tests/simulation/world"
    result = subprocess.run([*under, program, str(first), str(count), *options],
                            cwd=directory, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"{count} seeds passed" in result.stdout
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_the_quick_seeds_pass_and_all_that_check_says_of_them_is_true(tmp_path):
    assert not simulate(tmp_path, 0, QUICK_SEEDS, "--oracle")


def test_a_damaged_answer_of_the_port_mapper_misleads_nobody(tmp_path):
    assert not simulate(tmp_path, 8371, 1)


def test_a_qp_that_waits_for_its_peers_buffer_does_not_time_out(tmp_path):
    assert not simulate(tmp_path, 30266, 1)


def test_a_seed_replays_exactly_on_its_own(tmp_path):
    together = simulate(tmp_path / "together", 0, 100, "--keep")
    # Where hosts connect only to themselves, the wire has just their announcements.
    assert len(set(together.values())) > 90
    for seed in range(100):
        name = f"seed-{seed}.pcap"
        alone = simulate(tmp_path / str(seed), seed, 1, "--keep", "--verbose")
        assert alone == {name: together[name]}


@pytest.mark.unsanitized("valgrind and a sanitizer exclude each other")
def test_nothing_depends_on_unset_memory(tmp_path):
    simulate(tmp_path, 0, 40, under=["valgrind", "--quiet", "--error-exitcode=9"])


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.name)
def test_a_bug_can_still_be_planted(bug):
    bug.plant_in((SOURCE / bug.path).read_text())
