"""DPDK's own drivers on NICs that QEMU emulates, against the sockets link outside the guest."""

import json
import re
from dataclasses import replace

import pytest
from guest import GUEST, in_guest, kernel_peer
from harness.hosts import wait_for
from harness.programs import perftest_rows, run_pair, softrnic_end, started

NICS = ["e1000", "virtio"]
MACHINE = "no-rdma --nic e1000 --nic virtio"

pytestmark = pytest.mark.parametrize("guest", [MACHINE, f"{MACHINE} --iommu"], ids=["uio", "vfio"],
                                     indirect=True)


@pytest.fixture
def devices(prefix):
    return lambda *options: json.loads(
        in_guest(str(prefix / "bin/softrnic"), "devices", "--json", *options))


@pytest.fixture(params=[0, 1], ids=NICS)
def nic(request):
    return request.param


@pytest.fixture
def driven(inside, devices, nic):
    """The NIC is made ready by the commands that `softrnic devices` names, and nothing else."""
    end = inside.on_dpdk(f"0000:00:1{nic}.0", f"192.0.2.10{nic}")
    problems = devices(*end.options)["problems"]
    for problem in problems:
        in_guest("sh", "-c", re.search("run `(.*?)`", problem)[1])
    assert not problems or devices(*end.options)["problems"] == []
    return end


@pytest.fixture
def outside(bridge, softrnic):
    return softrnic_end(bridge, softrnic, "192.0.2.1").with_options("--netdev", "br0")


@pytest.fixture(params=["roce", "iwarp"])
def ends(request, outside, driven):
    return [end.with_options("--transport", request.param) for end in (outside, driven)]


@pytest.mark.parametrize("program", ["ib_write_bw", "ib_read_bw", "ib_send_lat"])
def test_perftest(ends, program):
    assert len(perftest_rows(run_pair(*ends, [program, "-R", "-F", "-n", "50"]))) == 1


def test_a_further_shard_has_its_own_queue_if_the_nic_has_two(ends, nic):
    outside, driven = (end.with_options("--shards", "2") for end in ends)
    argv = ["ib_send_lat", "-R", "-F", "-e", "--vector", "1", "-s", "65536", "-n", "50"]
    output = run_pair(outside, driven.with_options("--log", "info"), argv)
    assert len(perftest_rows(output)) == 1
    assert ("shard 1 sends on a queue of its own" in output) == (NICS[nic] == "virtio")


def test_every_byte_arrives(ends, verify, stats):
    outside, driven = ends
    argv = [verify, "-R", outside.address, "-n", "6", "-u", "17"]
    assert "verified 224 operations" in run_pair(stats.on(outside, "peer"), driven, argv)
    assert stats["peer"]["bad_icrc"] == stats["peer"]["bad_crc"] == 0


def test_a_shared_nic_outlives_a_pulled_cable(inside, outside, driven, devices, nic):
    owner = ["sh", "-c", 'echo $$ >owner && exec "$@"', "sh", driven.prefix[-2], "port", "p0"]

    def wait_until(state):
        wait_for(lambda: [d["state"] for d in devices("--port", "p0")["devices"]] == [state],
                 f"the port to be {state}", 120)

    with started([*driven.prefix[:-2], *owner, *driven.options]) as owning:
        try:
            wait_until("active")
            for cable, state in (("off", "down"), ("on", "active")):
                kernel_peer("cable", GUEST, str(nic), cable)
                wait_until(state)
            member = replace(inside.with_options("--port", "p0"), dpdk_address=driven.dpdk_address)
            assert perftest_rows(run_pair(outside, member, "ib_write_bw -R -F -n 50".split()))
        finally:
            in_guest("sh", "-c", "kill $(cat owner)")
            owning.finish()
