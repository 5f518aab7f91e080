"""Debian's Open MPI, with RDMA as its only way between ranks."""

import json

import pytest
from harness.hosts import NoNamespaces
from harness.programs import started

MPIRUN = ("mpirun --allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 1 "
          "--mca btl self").split()
THROUGH = {
    "roce": "--mca pml ucx --mca osc ucx".split(),
    "iwarp": ("--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include verbs "
              "--mca osc pt2pt").split(),
}
UCX = ["UCX_TLS=rc_verbs,ud_verbs", "UCX_NET_DEVICES=roce_eth0:1"]
RING_BYTES = 8 << 20

pytestmark = pytest.mark.parametrize("transport", THROUGH)


def expect_ranks(argv, count, scratch):
    with started(argv) as mpirun:
        assert f"{count} ranks verified" in mpirun.finish(300)
    reports = [json.loads(path.read_text()) for path in scratch.glob("*.json")]
    counters = [report["counters"] for report in reports if report["program"] == "mpi_check"]
    assert len(counters) == count
    assert all(min(each["bytes_sent"], each["bytes_received"]) > RING_BYTES for each in counters)


def test_eight_ranks_on_one_address(transport, isolated, prefix, scratch):
    end = isolated.with_options("--transport", transport, "--stats-file", f"{scratch}/%p.json")
    mpirun = [*MPIRUN, *THROUGH[transport], "-np", "8", str(prefix / "bin/mpi_check")]
    environment = ["env", "-C", str(scratch), *UCX, f"HOME={scratch}"]
    expect_ranks(end.command(*environment, *mpirun), 8, scratch)


@pytest.fixture
def cluster(network):
    """A switch, which is 192.0.2.254 on br0, and four hosts."""
    try:
        switch, *hosts = (network.add_host() for _ in range(5))
    except NoNamespaces as error:
        pytest.skip(f"needs network namespaces: {error}")
    switch.ip("link add br0 up type bridge")
    switch.ip("address add 192.0.2.254/24 dev br0")
    for number, host in enumerate(hosts, 1):
        switch.ip(f"link add port{number} up master br0 type veth peer name eth0 netns {host.pid}")
        host.ip(f"address add 192.0.2.{number}/24 dev eth0")
        host.ip("link set eth0 addrgenmode none up")
    for host in hosts:
        host.await_carrier("eth0")
    return switch, hosts


def test_four_ranks_on_four_hosts(transport, cluster, prefix, scratch):
    switch, hosts = cluster
    rank = [str(prefix / "bin/softrnic"), "run", "--transport", transport, "--stats-file",
            f"{scratch}/%p.json", "--", str(prefix / "bin/mpi_check")]
    ranks = [word for host in hosts
             for word in (":", "-np", "1", "nsenter", f"--net=/proc/{host.pid}/ns/net", *rank)]
    reach_mpirun = ["PMIX_MCA_ptl_tcp_remote_connections=1", "PMIX_MCA_ptl_tcp_if_include=br0"]
    argv = switch.command("env", *UCX, *reach_mpirun, *MPIRUN, *THROUGH[transport], *ranks[1:])
    expect_ranks(argv, 4, scratch)
