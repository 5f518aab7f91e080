"""softrnic against Linux's rxe in a QEMU guest: both links, both roles."""

import os
import subprocess
from pathlib import Path

import pytest
from harness.hosts import Host
from harness.programs import End, perftest_rows, run_pair, softrnic_end, started

KERNEL_PEER = str(Path(__file__).with_name("kernel-peer"))
GUEST = f"softrnic{os.getpid()}"
PERFTESTS = [f"ib_{operation}_{kind}" for operation in ("send", "write", "read", "atomic")
             for kind in ("bw", "lat")]
# An emulated guest can stall for longer than the programs' usual ACK time-out allows.
PERFTEST = ["-F", "-x", "1", "-u", "17"]


def kernel_peer(*argv):
    return subprocess.run([KERNEL_PEER, *argv], check=True, stdout=subprocess.PIPE,
                          text=True).stdout.strip()


@pytest.fixture(scope="module")
def rxe(prefix):
    address = kernel_peer("up", GUEST, "--rxe", "--ro", str(prefix), "--ttl", "3600")

    def listens(port):
        return f":{port} " in kernel_peer("run", GUEST, "--", "ss", "-Hltn")

    yield End([KERNEL_PEER, "run", GUEST, "-t", "300"], listens, address)
    kernel_peer("down", GUEST)


@pytest.fixture(scope="module")
def bridge(rxe):
    """The host's side of the guest's network, with a veth for DPDK."""
    netns = kernel_peer("info", GUEST, "netns")
    enter = ["ip", "netns", "exec", netns]
    with started([*enter, "sh", "-c", "echo && exec cat"]) as holder:
        host = Host(holder.popen.pid, enter)
        host.ip("link add dpdk type veth peer name dpdk-bridge")
        host.ip("link set dpdk-bridge master br0 up")
        host.ip("link set dpdk addrgenmode none up")
        yield host


@pytest.fixture(params=["sockets", "dpdk"])
def ours(request, bridge, softrnic, raw_softrnic):
    if request.param == "sockets":
        return softrnic_end(bridge, softrnic, "192.0.2.1").with_options("--netdev", "br0")
    return softrnic_end(bridge, raw_softrnic, "192.0.2.1").with_options(
        "--dpdk", "net_af_packet0,iface=dpdk", "--addr", "192.0.2.100/24")


@pytest.fixture(params=["server", "client"])
def pair(request, rxe):
    return lambda end: (end, rxe) if request.param == "server" else (rxe, end)


@pytest.mark.parametrize("flags", [[], ["-e"]], ids=["polling", "events"])
def test_pingpong(pair, ours, flags):
    output = run_pair(*pair(ours), ["ibv_rc_pingpong", "-g", "1", "-n", "20", "-c", *flags])
    assert "20 iters in" in output


@pytest.mark.parametrize("program", PERFTESTS)
def test_perftest(pair, ours, program):
    assert len(perftest_rows(run_pair(*pair(ours), [program, *PERFTEST, "-n", "20"]))) == 1


@pytest.mark.parametrize("program", [name for name in PERFTESTS if "atomic" not in name])
def test_perftest_with_all_sizes(pair, ours, program):
    output = run_pair(*pair(ours), [program, *PERFTEST, "-a", "-n", "5"], seconds=300)
    assert len(perftest_rows(output)) == 23


@pytest.mark.parametrize("gid", ["0", "1"])
def test_every_byte_arrives(pair, ours, gid, verify, stats):
    argv = [verify, "-x", gid, "-n", "6", "-u", "17"]
    assert "verified 224 operations" in run_pair(*pair(stats.on(ours, "ours")), argv)
    assert stats["ours"]["bad_icrc"] == 0


def test_every_byte_arrives_through_faults(pair, ours, verify, stats):
    faulty = ours.with_options("--fault", "drop=2%,reorder=2%,duplicate=2%,corrupt=0.5%")
    argv = [verify, "-n", "6", "-s", "20000", "-u", "15"]
    assert "verified 224 operations" in run_pair(*pair(stats.on(faulty, "ours")), argv)
    assert stats["ours"]["retransmitted_packets"] > 0


def test_a_real_device_stays_usable_beside_ours(rxe, prefix, verify):
    inside = End([*rxe.prefix, "--", str(prefix / "bin/softrnic"), "run"], rxe.listens, rxe.address)
    with started(inside.command("ibv_devinfo")) as devinfo:
        output = devinfo.finish()
    assert "roce_eth0" in output and "rxe0" in output
    assert "verified" in run_pair(inside, rxe, [verify, "-d", "rxe0", "-n", "3", "-u", "17"])
    with pytest.raises(RuntimeError, match="taken, by another user or by the kernel's rdma_rxe"):
        run_pair(inside, inside, [verify, "-d", "roce_eth0"])
    moved = inside.with_options("--udp-port", "4792")
    assert "verified" in run_pair(moved, moved, [verify, "-d", "roce_eth0", "-n", "3", "-u", "17"])
