"""What is particular to DPDK ports: peers that come and go, and ports that cannot start."""

import os
import shutil
from pathlib import Path

import pytest
from harness.hosts import IS_ROOT, wait_for
from harness.programs import BUILD, port_owner, run_pair, softrnic_end, started


@pytest.mark.parametrize("role", ["server", "client"])
def test_a_process_survives_200_exits_of_its_memif_peer(memif, role, prefix):
    ends = list(zip(memif, ("::ffff:192.0.2.1", "::ffff:192.0.2.2")))
    (survivor_end, survivor_gid), (peer_end, peer_gid) = ends if role == "server" else ends[::-1]
    peer_end = peer_end.with_options("--log", "debug")
    stream = str(prefix / "bin/stream")
    with started(survivor_end.command(stream, peer_gid)) as survivor:
        wait_for(lambda: "ready" in survivor.output(), "the survivor")
        for number in range(200):
            with started(peer_end.command(stream, survivor_gid)) as peer:
                wait_for(lambda: "unknown_qp" in peer.output(), f"traffic to peer {number}")
                if number % 2 == 0:
                    peer.finish()
        survivor.finish()


def test_poll_core_pins_our_thread_and_eal_leaves_the_programs_alone(af_packet, prefix):
    cores = os.sched_getaffinity(0)
    end = af_packet[0].with_options("--poll-core", str(max(cores)))
    with started(end.command(str(prefix / "bin/stream"))) as process:
        def threads():
            return {(task / "comm").read_text().strip(): int(task.name)
                    for task in Path(f"/proc/{process.popen.pid}/task").iterdir()}

        wait_for(lambda: "ready" in process.output(), "the program")
        wait_for(lambda: "softrnic" in threads(), "our thread to name itself")
        assert os.sched_getaffinity(threads()["softrnic"]) == {max(cores)}
        assert os.sched_getaffinity(process.popen.pid) == cores


@pytest.mark.parametrize("link", ["memif", "af_packet"])
def test_no_descriptor_passes_to_a_child_once_a_peer_has_come(request, link, prefix):
    ends, stream = request.getfixturevalue(link), str(prefix / "bin/stream")
    with started(ends[0].with_options("--log", "debug").command(stream)) as server:
        wait_for(lambda: "ready" in server.output(), "the server")
        with started(ends[1].command(stream, f"::ffff:{ends[0].dpdk_address}")):
            wait_for(lambda: "unknown_qp" in server.output(), "traffic")
            flags = {int(info.name): int(info.read_text().split()[3], 8)
                     for info in Path(f"/proc/{server.popen.pid}/fdinfo").iterdir()}
    assert {fd for fd in flags if not flags[fd] & os.O_CLOEXEC} == {0, 1, 2}


def test_the_programs_own_epoll_still_passes_to_a_child(loopback):
    script = "import ctypes, os; print(os.get_inheritable(ctypes.CDLL(None).epoll_create(1)))"
    with started(loopback[0].command("/usr/bin/python3", "-c", script)) as program:
        assert program.finish().strip() == "True"


def test_unsegmented_gso_packets_are_explained(veth, af_packet, prefix):
    stream = str(prefix / "bin/stream")
    with started(af_packet[1].command(stream)) as receiver:
        wait_for(lambda: "ready" in receiver.output(), "the receiver")
        with started(veth[0].command(stream, "::ffff:192.0.2.12")):
            wait_for(lambda: "tx-udp-segmentation off" in receiver.output(), "the hint")


def test_a_memif_client_may_start_first(memif, verify):
    server, client = memif
    assert "verified" in run_pair(client, server, [verify, "-n", "3"])


@pytest.mark.unsanitized("DPDK's driver is no concern of ours")
@pytest.mark.parametrize("transport", ["roce", "iwarp"])
@pytest.mark.parametrize("buffer_size", [8000, 2048])
def test_memif_works_with_dpdks_driver_in_either_role(
        host, softrnic, scratch, verify, transport, buffer_size):
    """Its buffers hold for the server's side. The short ones make each end chain them."""
    shared = "socket-abstract=no,id=3,secret=sesame"
    end = softrnic_end(host, softrnic).with_options("--transport", transport)
    ends = [end.on_dpdk(f"net_memif0,role={role},socket={scratch}/{role},{shared}", f"192.0.2.{n}")
            for n, role in enumerate(("server", "client"), 1)]
    bridge = host.command(
        *softrnic[:-1], shutil.copy(BUILD / "tests/memif_bridge", scratch),
        "--no-huge", "--no-shconf", "--no-pci", "--no-telemetry",
        f"--vdev=net_memif0,role=server,socket={scratch}/client,{shared}",
        f"--vdev=net_memif1,role=client,socket={scratch}/server,{shared},bsize={buffer_size}")
    with started(bridge):
        assert "verified 112 operations" in run_pair(*ends, [verify, "-R", "192.0.2.1", "-n", "3"])


def test_a_memif_client_says_once_why_it_is_refused(host, softrnic, memif, prefix, scratch):
    stream = str(prefix / "bin/stream")
    end = softrnic_end(host, softrnic).on_dpdk(
        f"net_memif0,socket={scratch}/memif.sock,id=5", "192.0.2.2")
    with started(memif[0].command(stream)), started(end.command(stream)) as client:
        wait_for(lambda: "asks for id=5" in client.output(), "the refusal")
        assert client.finish().count("asks for id=5") == 1


def test_a_memif_socket_is_private_and_has_one_server(memif, prefix, scratch):
    argv = memif[0].command(str(prefix / "bin/stream"))
    with started(argv) as first:
        wait_for(lambda: "ready" in first.output(), "the server")
        assert (scratch / "memif.sock").stat().st_mode & 0o777 == 0o600
        with started(argv) as second, pytest.raises(RuntimeError, match="has a server already"):
            second.finish()
        first.finish()
    assert not (scratch / "memif.sock").exists()


@pytest.mark.parametrize("port, words", [
    ("net_memif0,role=server", "needs socket=PATH"),
    ("net_memif0,role=server,socket=/nowhere/m.sock", "directory /nowhere"),
    ("net_memif0,role=boss,socket=/tmp/m.sock", "role=server at one end"),
    ("net_memif0,socket=/tmp/m.sock,bsize=2048", "bsize is '2048'"),
    ("net_memif0,socket=/tmp/m.sock,size=8", "no argument 'size'"),
    ("net_memif0,socket=/tmp/m.sock,mac=1", "mac is '1'"),
    ("net_af_packet0,iface=nope0", "no interface 'nope0'"),
    ("net_nonesuch0", "DPDK did not start: .*net_nonesuch0"),
    ("ff:1f.7", "no PCI device 0000:ff:1f.7"),
])
def test_a_port_that_cannot_start_says_why(host, softrnic, port, words):
    end = softrnic_end(host, softrnic).with_options("--dpdk", port, "--addr", "192.0.2.1/24")
    with started(end.command("ibv_devinfo")) as devinfo:
        devinfo.popen.wait()
        with pytest.raises(RuntimeError, match=words):
            devinfo.finish()


@pytest.fixture
def af_xdp(two_hosts, mixed, prefix):
    if not IS_ROOT:
        pytest.skip("only root may load an XDP program")
    end = softrnic_end(two_hosts[1], [str(prefix / "bin/softrnic")])
    return end.on_dpdk("net_af_xdp0,iface=eth0", "192.0.2.12")


@pytest.mark.parametrize("transport", ["roce", "iwarp"])
def test_af_xdp_shares_an_interface_with_the_kernel(two_hosts, mixed, af_xdp, verify, transport):
    """The two ends meet over the kernel's TCP, through the same interface."""
    ends = [end.with_options("--transport", transport) for end in (mixed[0], af_xdp)]
    output = run_pair(*ends, [verify, "-R", "192.0.2.1", "-n", "6"])
    assert "verified 224 operations" in output and "libxdp" not in output
    assert "xdp" not in two_hosts[1].ip("link show eth0")


def test_af_xdp_takes_only_its_own_addresses_and_goes_with_its_process(two_hosts, af_xdp):
    for number, host in enumerate(two_hosts, 1):
        host.ip(f"address add 2001:db8::{number}/64 dev eth0 nodad")
    with port_owner(af_xdp, "p0", "--addr", "2001:db8::12/64"):
        for target in ("192.0.2.12", "2001:db8::12", "192.0.2.2", "2001:db8::2"):
            assert " 1 received" in two_hosts[0].run("ping", "-c", "1", "-w", "30", target)
    wait_for(lambda: "xdp" not in two_hosts[1].ip("link show eth0"), "the program to go")


@pytest.mark.parametrize("transport", ["roce", "iwarp"])
def test_a_full_ring_makes_senders_wait(host, softrnic, scratch, verify, transport):
    end = softrnic_end(host, softrnic).with_options("--transport", transport)
    ends = [end.on_dpdk(f"net_memif0,role={role},socket={scratch}/m,rsize=2", f"192.0.2.{number}")
            for number, role in enumerate(("server", "client"), 1)]
    assert "verified 112 operations" in run_pair(*ends, [verify, "-R", "192.0.2.1", "-n", "3"])
