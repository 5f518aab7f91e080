"""Our captures, as tshark reads them."""

import subprocess

import pytest
from harness.programs import run_pair

TSHARK = ["tshark", "--disable-protocol", "rpcordma", "-o", "ip.check_checksum:true",
          "-o", "udp.ignore_ipv6_zero_checksum:true"]


def fields(capture, display_filter, *names):
    arguments = [word for name in names for word in ("-e", name)]
    argv = [*TSHARK, "-r", capture, "-Y", display_filter, "-T", "fields", *arguments]
    output = subprocess.run(argv, check=True, capture_output=True, text=True).stdout
    return [line.split("\t") for line in output.splitlines()]


@pytest.mark.parametrize("gid", ["0", "1"])
@pytest.mark.parametrize("link", ["loopback", "memif"])
def test_tshark_decodes_every_packet(request, link, gid, verify, scratch, stats):
    server, client = request.getfixturevalue(link)
    client = stats.on(client, "client").with_options("--capture", str(scratch / "rc-%p.pcap"))
    run_pair(server, client, [verify, "-x", gid, "-n", "12", "-s", "20000"])
    (capture,) = scratch.glob("rc-[0-9]*.pcap")
    assert capture.stat().st_mode & 0o777 == 0o600

    packets = fields(capture, "infiniband", "infiniband.bth.opcode")
    counted = stats["client"]
    assert len(packets) == counted["packets_sent"] + counted["packets_received"]
    assert {int(opcode) for opcode, in packets} == set(range(0x15))
    # tshark guesses at a protocol inside short SENDs, which are random bytes here.
    problems = fields(capture, "_ws.malformed || _ws.expert.severity >= error", "frame.protocols",
                      "udp.length")
    assert [row for row in problems if ":infiniband:" not in row[0]] == []


def test_rebuilt_headers_match_the_wire(two_hosts, veth, af_packet, verify, scratch):
    two_hosts[0].run("ethtool", "-K", "eth0", "tx-udp-segmentation", "off")
    rebuilt, real = scratch / "sockets.pcap", scratch / "dpdk.pcap"
    run_pair(veth[0].with_options("--capture", str(rebuilt)),
             af_packet[1].with_options("--capture", str(real)), [verify, "-n", "3", "-u", "18"])
    names = ("ip.src", "ip.id", "ip.ttl", "ip.checksum", "udp.srcport", "infiniband.invariant.crc")
    ours = sorted(fields(rebuilt, "infiniband", *names))
    assert ours == sorted(fields(real, "infiniband", *names))
    assert len({row[1] for row in ours}) > 8


def test_a_full_disk_ends_the_capture_and_not_the_traffic(loopback, verify):
    server, client = loopback
    output = run_pair(server, client.with_options("--capture", "/dev/full"), [verify, "-n", "3"])
    assert "No space left on device" in output
    assert "verified" in output
