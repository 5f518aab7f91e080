"""A QEMU guest with one of Linux's RDMA drivers, and softrnic on the other side of its bridge."""

import pytest
from guest import GUEST, KERNEL_PEER, in_guest, kernel_peer
from harness.hosts import Host
from harness.programs import End, softrnic_end, started


@pytest.fixture(scope="session")
def guest(request, prefix):
    """The parameter is the driver (rxe, siw, siw-crc or no-rdma), and any further options."""
    address = kernel_peer("up", GUEST, *f"--{request.param}".split(), "--ro", str(prefix),
                          "--ttl", "3600")
    yield End([KERNEL_PEER, "run", GUEST, "-t", "300"],
              lambda port: f":{port} " in in_guest("ss", "-Hltn"), address,
              cm_listens=lambda: "LISTEN" in in_guest("rdma", "resource", "show", "cm_id"))
    kernel_peer("down", GUEST)


@pytest.fixture
def transport(request):
    return "roce" if request.node.callspec.params["guest"] == "rxe" else "iwarp"


@pytest.fixture
def inside(guest, prefix):
    """softrnic in the guest, beside the kernel's device."""
    return End([*guest.prefix, "--", str(prefix / "bin/softrnic"), "run"], guest.listens,
               guest.address, cm_listens=guest.cm_listens)


@pytest.fixture(scope="session")
def bridge(guest):
    """The host's side of the guest's network, with a veth for DPDK."""
    netns = kernel_peer("info", GUEST, "netns")
    enter = ["ip", "netns", "exec", netns]
    with started([*enter, "sh", "-c", "echo && exec cat"]) as holder:
        host = Host(holder.popen.pid, enter)
        host.ip("link add dpdk type veth peer name dpdk-bridge")
        host.ip("link set dpdk-bridge master br0 up")
        # Or the kernel would answer there too for the bridge's address.
        host.ip("link set dpdk addrgenmode none arp off up")
        yield host


@pytest.fixture(params=["sockets", "dpdk"])
def ours(request, bridge, transport, softrnic, raw_softrnic):
    if request.param == "sockets":
        end = softrnic_end(bridge, softrnic, "192.0.2.1").with_options("--netdev", "br0")
    else:
        end = softrnic_end(bridge, raw_softrnic, "192.0.2.1").on_dpdk(
            "net_af_packet0,iface=dpdk", "192.0.2.100")
    return end.with_options("--transport", transport)


@pytest.fixture(params=["server", "client"])
def pair(request, guest):
    return lambda end: (end, guest) if request.param == "server" else (guest, end)
