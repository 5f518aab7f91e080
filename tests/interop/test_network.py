"""The DPDK link against rxe and siw over IPv6, over a VLAN that Linux tags, and through loss."""

import json
import subprocess
from dataclasses import replace

import pytest
from guest import in_guest
from harness.programs import perftest_rows, rping, run_cm_pair, run_pair

pytestmark = [pytest.mark.parametrize("guest", ["rxe", "siw", "siw-crc"], indirect=True),
              pytest.mark.parametrize("ours", ["dpdk"], indirect=True)]


def shell(script):
    in_guest("sh", "-ec", script)


def test_ipv6(pair, ours):
    server, client = pair(ours.with_options("--addr", "2001:db8::100/64"))
    rping(server, client, address="2001:db8::100" if server.dpdk_address else "2001:db8::2")


@pytest.fixture
def tagged(guest, transport):
    """rxe serves the VLANs of its interface. siw needs a device on each."""
    shell("ip link add link eth0 name vlan7 up type vlan id 7;"
          "ip address add 192.0.7.2/24 dev vlan7")
    if transport == "iwarp":
        shell("rdma link add siw7 type siw netdev vlan7")
    yield replace(guest, address="192.0.7.2")
    shell("ip link delete vlan7")


def test_vlan(tagged, ours):
    ours = replace(ours.with_options("--vlan", "7", "--addr", "192.0.7.100/24"),
                   dpdk_address="192.0.7.100")
    rping(ours, tagged)
    # With two siw devices, a wildcard listener may take the connection on the wrong one.
    argv = ["rping", "-C", "10", "-V", "-a", tagged.address]
    output = run_cm_pair(tagged, ours, [*argv, "-s"], [*argv, "-c", "-v"])
    assert output.count("ping data") == 10


@pytest.fixture
def lossy_guest():
    shell("tc qdisc add dev eth0 root netem loss 2%")
    yield
    shell("tc qdisc delete dev eth0 root")


@pytest.mark.parametrize("program", ["rping", "ib_write_bw", "ib_read_bw", "ib_send_lat"])
def test_iwarp_with_loss_both_ways(pair, ours, transport, lossy_guest, program, prefix, scratch):
    if transport != "iwarp":
        pytest.skip("for iWARP")
    ends = pair(ours.with_options("--fault", "drop=2%", "--capture", str(scratch / "c")))
    if program == "rping":
        rping(*ends, count=30)
    else:
        assert len(perftest_rows(run_pair(*ends, [program, "-R", "-F", "-n", "50"]))) == 1
    check = subprocess.run([prefix / "bin/softrnic", "check", "--json", scratch / "c"],
                           stdout=subprocess.PIPE)
    found = json.loads(check.stdout)
    assert found["violations"] == [] and found["iwarp_fpdus"] >= 100
