"""ECN and CNPs between real processes, on both links."""

import pytest
from harness.programs import run_pair
from test_capture import check, fields

CNP = "infiniband.bth.opcode == 0x81"


@pytest.mark.parametrize("link", ["veth", "memif", "mixed"])
def test_a_mark_brings_a_cnp(request, link, stats, scratch):
    server, client = request.getfixturevalue(link)
    server = stats.on(server, "receiver").with_options("--capture", str(scratch / "c"))
    client = stats.on(client, "sender").with_options("--fault", "ecn=5%")
    run_pair(server, client, "ib_write_bw -F -x 1 -u 17 -n 50".split())
    assert 0 < stats["sender"]["cnps_received"] <= stats["receiver"]["cnps_sent"]
    found = check(scratch / "c")
    assert found["violations"] == [] and found["events"]["cnps"] == stats["receiver"]["cnps_sent"]
    assert {tuple(row) for row in fields(scratch / "c", CNP, "ip.dsfield", "udp.length")} == {
        ("0xc2", "40")}


@pytest.mark.parametrize("ecn, code", [("on", "2"), ("OFF", "0")])
def test_packets_are_ecn_capable_unless_that_is_turned_off(loopback, scratch, ecn, code):
    server, client = (end.with_options("--ecn", ecn) for end in loopback)
    run_pair(server.with_options("--capture", str(scratch / "c")), client,
             "ib_write_bw -F -x 1 -n 5".split())
    assert {row[0] for row in fields(scratch / "c", "infiniband", "ip.dsfield.ecn")} == {code}
