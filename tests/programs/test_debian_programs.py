"""Debian's own verbs programs, unmodified."""

import pytest
from harness.programs import PERFTESTS, perftest_rows, run_pair, started


@pytest.fixture(params=["loopback:1", "veth:0", "veth:1", "memif:1"])
def path(request):
    """Both ends, and the GID index to use."""
    link, gid = request.param.split(":")
    return request.getfixturevalue(link), gid


def test_devinfo(path):
    (end, _), gid = path
    with started(end.command("ibv_devinfo", "-v")) as devinfo:
        output = devinfo.finish()
    assert "PORT_ACTIVE" in output
    assert f"GID[  {gid}]" in output
    assert "RoCE v2" in output


@pytest.mark.parametrize("flags", [[], ["-e"]], ids=["polling", "events"])
def test_pingpong(path, flags):
    ends, gid = path
    output = run_pair(*ends, ["ibv_rc_pingpong", "-g", gid, "-c", *flags])
    assert "1000 iters in" in output
    assert "invalid data" not in output


@pytest.mark.parametrize("program", PERFTESTS)
def test_perftest(path, program):
    ends, gid = path
    assert len(perftest_rows(run_pair(*ends, [program, "-F", "-x", gid]))) == 1


@pytest.mark.parametrize("path", ["loopback:1", "veth:0", "memif:1"], indirect=True)
@pytest.mark.parametrize("program", [name for name in PERFTESTS if "atomic" not in name])
def test_perftest_with_all_sizes(path, program):
    ends, gid = path
    rows = perftest_rows(run_pair(*ends, [program, "-F", "-x", gid, "-a", "-n", "5"]))
    assert [row[0] for row in rows] == [2**power for power in range(1, 24)]


@pytest.mark.parametrize("flags", ["-b", "-q 64", "-e"])
@pytest.mark.parametrize("link", ["loopback", "memif"])
def test_streams_lose_nothing(request, link, flags, stats):
    server, client = request.getfixturevalue(link)
    argv = ["ib_send_bw", "-F", "-n", "200", "-u", "18", *flags.split()]
    run_pair(stats.on(server, "server"), client, argv)
    assert stats["server"]["packets_received"] >= 200 * 16
    assert stats["server"]["sequence_naks_sent"] == 0


def test_a_pinned_progress_thread_serves_reads(memif):
    server, client = memif
    output = run_pair(server.with_options("--poll-core", "0"), client, ["ib_read_bw", "-F"])
    assert len(perftest_rows(output)) == 1


@pytest.mark.parametrize("link", ["loopback", "memif"])
def test_a_delayed_last_ack_outlives_its_sender(request, link):
    ends = [end.with_options("--fault", "delay=20ms") for end in request.getfixturevalue(link)]
    assert "3 iters in" in run_pair(*ends, ["ibv_rc_pingpong", "-g", "1", "-n", "3"])


def test_ud_pingpong(path):
    ends, gid = path
    assert "1000 iters in" in run_pair(*ends, ["ibv_ud_pingpong", "-g", gid, "-s", "1000", "-c"])


@pytest.mark.parametrize("link", ["loopback", "memif"])
def test_datagrams_between_local_processes_wait_rather_than_drop(request, link, stats):
    """200 MB, to a server that has 16 receives and waits for every message."""
    server, client = request.getfixturevalue(link)
    argv = ["ib_send_bw", "-F", "-c", "UD", "-s", "4096", "-r", "16", "-n", "50000"]
    run_pair(stats.on(server, "server"), client, argv)
    assert (stats["server"]["packets_received"], stats["server"]["no_receive"]) == (50000, 0)


@pytest.mark.parametrize("program, result", [
    ("ibv_uc_pingpong -c", "1000 iters in"),
    ("ibv_srq_pingpong -c", "1000 iters in"),
    ("ibv_xsrq_pingpong -m 1024", "success"),
    ("ibv_rc_pingpong -c --new_send --ts", "1000 iters in"),
    ("ibv_rc_pingpong -c --odp --prefetch", "1000 iters in"),
    ("ibv_rc_pingpong -c --iodp", "1000 iters in"),
])
@pytest.mark.parametrize("link", ["veth", "memif"])
def test_other_pingpongs(request, link, program, result):
    output = run_pair(*request.getfixturevalue(link), [*program.split(), "-g", "1"])
    assert result in output
    assert "invalid data" not in output


@pytest.mark.parametrize("program", [
    "ib_send_bw -c UC", "ib_send_bw -c XRC", "ib_send_bw --use-srq", "ib_send_bw --odp",
    "ib_write_bw -c UC", "ib_write_bw -c XRC", "ib_read_bw -c XRC", "ib_atomic_bw -c XRC",
])
@pytest.mark.parametrize("link", ["loopback", "memif"])
def test_perftest_on_other_qps(request, link, program):
    output = run_pair(*request.getfixturevalue(link), [*program.split(), "-F"])
    assert len(perftest_rows(output)) == 1
