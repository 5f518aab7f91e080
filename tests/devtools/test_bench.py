"""How `tools/dev bench` reads its programs and judges the figures. Nothing here is timed."""

from dataclasses import dataclass

import pytest
from bench import floors, rows
from bench.experiment import BadSample, Experiment, Quantity
from bench.peers import parse_libfabric, parse_ucx
from bench.perftest import BadClock, parse
from bench.placement import Placement
from bench.rig import Pacer
from bench.schedule import in_order, run
from bench.table import table
from bench.verdict import Row, Target
from harness import programs

BANDWIDTH = " #bytes #iterations BW peak[MB/sec] BW average[MB/sec] MsgRate[Mpps]\n {}\n---\n"
LATENCY = " #bytes #iterations t_min t_max t_typical t_avg t_stdev 99% 99.9%\n {}\n---\n"
BAD_CLOCK = "Correlation coefficient r^2: 0.5 < 0.9"
UCX = "iterations,50.0_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr\n{}\n"
OURS, THEIRS = floors.GSO_STREAM, floors.TCP_STREAM


def test_perftests_megabytes_are_binary():
    sample, seconds = parse("ib_write_bw", BANDWIDTH.format("65536 8000 0.00 1000.00 0.016000"))
    assert sample == {Quantity.BANDWIDTH: pytest.approx(8.388608), Quantity.RATE: 0.016}
    assert seconds == pytest.approx(0.5)


@pytest.mark.parametrize("warning", ["softrnic: a warning", BAD_CLOCK])
@pytest.mark.parametrize("rest", ["", "\n---\n"])
def test_a_warning_does_not_cut_into_the_results(warning, rest):
    script = 'printf " #bytes\\n 8 5 0.00 1.00 0.25"; echo "$0" >&2; printf %s "$1"'
    with programs.started(["sh", "-c", script, warning, rest]) as process:
        output = process.finish()
    assert programs.perftest_rows(output) == [[8, 5, 0, 1, 0.25]]
    assert warning in output.splitlines()


def test_a_latency_is_half_a_round_trip():
    sample, seconds = parse("ib_send_lat", LATENCY.format("8 100000 1.0 90.0 2.0 2.5 1.0 4.0 9.0"))
    assert sample == {Quantity.MEDIAN: 2.0, Quantity.MEAN: 2.5}
    assert seconds == pytest.approx(0.5)


@pytest.mark.parametrize("line", ["", "8 5 0.00 0.00 0.000000", "8 5 0.00 inf inf", "8 5 0 -nan 1"])
def test_no_figure_is_an_error(line):
    with pytest.raises(BadSample):
        parse("ib_write_bw", BANDWIDTH.format(line))


def test_a_figure_from_an_untimed_clock_is_refused():
    with pytest.raises(BadClock):
        parse("ib_write_bw", BANDWIDTH.format("8 5 0.00 1.00 1.0") + BAD_CLOCK)


def test_a_run_with_an_untimed_clock_is_repeated(monkeypatch):
    outputs = iter([BANDWIDTH.format("8 5 0 0 0") + BAD_CLOCK, BANDWIDTH.format("8 5 0 7.5 1")])
    monkeypatch.setattr(programs, "run_pair", lambda *_: next(outputs))
    end = programs.End([], bool)
    assert programs.bandwidth((end, end), "ib_write_bw", 5) == 7.5


def test_ucx_takes_the_whole_run_and_not_its_last_interval():
    output = "a warning\n" + UCX.format("8000,6.2,125.0,62.5,500.00,1000.00,8000,16000")
    sample, seconds = parse_ucx("tag_bw", 65536, output)
    assert sample == {Quantity.BANDWIDTH: pytest.approx(8.388608), Quantity.RATE: 0.016}
    assert seconds == 0.5
    assert parse_ucx("tag_lat", 8, output)[0] == {Quantity.MEDIAN: 6.2, Quantity.MEAN: 62.5}


def test_libfabric():
    output = ("bytes   #sent   #ack     total       time     MB/sec    usec/xfer   Mxfers/sec\n"
              "1k      2k      =2k      3.9m        0.03s    128.00       8.00       0.12\n")
    assert parse_libfabric(1024, output) == {Quantity.MEAN: 8, Quantity.BANDWIDTH: 1.024}
    with pytest.raises(BadSample):
        parse_libfabric(1024, "fi_getinfo(): -61\n")


@pytest.mark.parametrize("relation, limit, verdict", [
    (">=", 2, "met"), (">", 2, "MISSED"), ("<=", 2, "met"), ("<", 2, "MISSED"),
    (">=", 2.001, "MISSED"), ("<", 2.001, "met"),
])
def test_the_verdict_is_on_the_ratio_of_the_medians(relation, limit, verdict):
    row = Row("", OURS, THEIRS, Target(relation, limit))
    assert row.verdict({OURS: [100, 4, 1], THEIRS: [2, 2, 50]}) == verdict
    assert row.ratio_of_bests({OURS: [100, 4, 1], THEIRS: [2, 2, 25]}) == 4


def test_one_failed_sample_fails_its_rows_and_no_others():
    @dataclass(frozen=True)
    class Scripted(Experiment):
        name: str = ""

        def sample(self, rig):
            value = script[self.name].pop(0)
            if value is None:
                raise BadSample("no figure")
            return {Quantity.RATE: value}

    script = {"flaky": [9, None, 9], "sound": [1, 2, 3]}
    flaky, sound = Scripted("flaky")[Quantity.RATE], Scripted("sound")[Quantity.RATE]
    results = run([flaky.experiment, sound.experiment], rig=None, rounds=3, verbose=False)
    assert results.samples == {sound: [1, 2, 3]}
    lines = table({"all": [Row("a", flaky, sound, Target(">", 1)),
                           Row("b", sound, target=Target(">", 1))]}, results.samples).splitlines()
    assert [line.split()[-1] for line in lines[-2:]] == ["ERROR", "met"]


def test_a_sample_counts_only_if_the_cores_were_placed_so_before_and_after():
    probes, samples = iter([0.24, 0.07, 0.24, 0.07, 0.07]), iter([9, 1])
    assert Placement(lambda: next(probes), 0, 0.1, pause=0).take(lambda: next(samples)) == 1
    with pytest.raises(BadSample):
        Placement(lambda: 0.24, 0, 0.1, patience=0.01, pause=0).take(dict)


def test_only_the_first_trials_are_discarded():
    pacer, counts = Pacer(1), []

    def at(per_second):
        return lambda count: (counts.append(count) or count, count / per_second)

    assert pacer.fill("key", 1, at(1000)) == 1000
    assert pacer.fill("key", 1, at(4000)) == 1000
    assert pacer.fill("key", 1, at(4000)) == 4000
    assert counts == [1, 50, 1000, 1000, 4000]


def test_every_experiment_runs_once_and_has_its_own_name():
    every = [row for section in rows.sections(guests=True).values() for row in section]
    order = in_order(row.figures for row in every)
    assert set(order) == {figure.experiment for row in every for figure in row.figures}
    assert len({experiment.name for experiment in order}) == len(order)
