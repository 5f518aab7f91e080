"""Our own verbs programs, which check every byte and the rest of the C interface."""

import pytest
from harness.programs import run_pair, started

FAULTS = "drop=2%,reorder=2%,duplicate=2%,corrupt=0.5%"


@pytest.mark.parametrize("gid", ["0", "1"])
@pytest.mark.parametrize("link", ["loopback", "veth", "memif", "af_packet", "mixed"])
def test_every_byte_arrives(request, link, gid, verify, stats):
    server, client = request.getfixturevalue(link)
    output = run_pair(stats.on(server, "server"), stats.on(client, "client"), [verify, "-x", gid])
    assert "verified 1120 operations" in output
    assert stats["server"]["bad_icrc"] == stats["client"]["bad_icrc"] == 0


@pytest.mark.parametrize("link", ["loopback", "memif"])
def test_every_byte_arrives_through_faults(request, link, verify, stats):
    server, client = request.getfixturevalue(link)
    output = run_pair(stats.on(server, "server").with_options("--fault", f"{FAULTS},seed=1"),
                      client.with_options("--fault", f"{FAULTS},seed=2"), [verify])
    assert "verified 1120 operations" in output
    for name in ("bad_icrc", "duplicate_requests", "sequence_naks_sent", "retransmitted_packets"):
        assert stats["server"][name] > 0


def test_hidden_ids_are_still_predicted_after_damage(two_hosts, veth, verify, stats):
    """Without offloads, each datagram of a GSO send arrives alone, under an ID above 0."""
    for host in two_hosts:
        host.run("ethtool", "-K", "eth0", "tx-udp-segmentation", "off")
    server, client = (end.with_options("--fault", "drop=2%,corrupt=1%") for end in veth)
    assert "verified 1120 operations" in run_pair(stats.on(server, "server"), client, [verify])
    assert stats["server"]["bad_icrc"] > 0


def test_windows_and_atomic_writes_between_processes(veth, verify):
    output = run_pair(*veth, [verify, "-n", "0", "--windows", "--atomic-write"])
    assert "verified 10 operations" in output


def test_gso_packets_have_the_ids_that_their_icrcs_cover(two_hosts, veth, af_packet, verify, stats):
    """The kernel segments in software here, and the DPDK end reads the real IPv4 header."""
    two_hosts[0].run("ethtool", "-K", "eth0", "tx-udp-segmentation", "off")
    run_pair(stats.on(veth[0], "sockets"), stats.on(af_packet[1], "dpdk"), [verify])
    assert stats["dpdk"]["bad_icrc"] == stats["sockets"]["send_failed"] == 0


@pytest.mark.threads
@pytest.mark.parametrize("link", ["loopback", "memif", "af_packet"])
def test_the_c_interface(request, link, prefix):
    end, _ = request.getfixturevalue(link)
    with started(end.command(str(prefix / "bin/verbs_tests"))) as tests:
        assert "[  PASSED  ]" in tests.finish()
