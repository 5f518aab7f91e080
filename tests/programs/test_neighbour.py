"""The DPDK link among Linux hosts: ping, a router, marks, jumbo frames and the carrier."""

import pytest
from harness.hosts import join, wait_for
from harness.programs import port_owner, rping, run_pair, softrnic_end, started
from test_capture import check, fields


@pytest.fixture(params=["roce", "iwarp"])
def on(request):
    return lambda *ends: [end.with_options("--transport", request.param) for end in ends]


def test_linux_can_ping_the_port(two_hosts, mixed):
    linux = two_hosts[0]
    linux.ip("address add 2001:db8::1/64 dev eth0 nodad")
    with port_owner(mixed[1], "p0", "--addr", "2001:db8::12/64"):
        for target in ("-4 192.0.2.12", "-6 2001:db8::12"):
            output = linux.run("ping", "-c", "3", "-A", "-w", "30", "-s", "1400", *target.split())
            assert " 3 received" in output and "DUP" not in output and "wrong data" not in output


@pytest.mark.parametrize("family", [4, 6])
def test_a_router_lies_between_the_links(on, network, two_hosts, softrnic, raw_softrnic, family):
    router, ours = two_hosts
    theirs = network.add_host()
    join(router, theirs, "eth1", subnet=3)
    router.run("sysctl", "-qw", "net.ipv4.ip_forward=1", "net.ipv6.conf.all.forwarding=1")
    router.run("ethtool", "-K", "eth0", "tx", "off")
    router.ip("address add 2001:db8:2::1/64 dev eth0 nodad")
    router.ip("address add 2001:db8:3::1/64 dev eth1 nodad")
    theirs.ip("address add 2001:db8:3::2/64 dev eth1 nodad")
    theirs.ip("route add default via 192.0.3.1")
    theirs.ip("route add default via 2001:db8:3::1")
    dpdk = softrnic_end(ours, raw_softrnic).on_dpdk("net_af_packet0,iface=eth0", "192.0.2.12")
    dpdk, sockets = on(
        dpdk.with_options("--addr", "2001:db8:2::12/64", "--gateway", "192.0.2.1,2001:db8:2::1"),
        softrnic_end(theirs, softrnic, "192.0.3.2"))
    rping(dpdk, sockets, address="2001:db8:2::12" if family == 6 else None)
    rping(sockets, dpdk, address="2001:db8:3::2" if family == 6 else None)


def test_jumbo_frames_carry_their_dscp_and_vlan_priority(on, two_hosts, af_packet, scratch):
    for host in two_hosts:
        host.ip("link set eth0 mtu 9000")
    server, client = on(*(end.with_options("--mtu", "9000", "--vlan", "7") for end in af_packet))
    server = server.with_options("--capture", str(scratch / "c"))
    run_pair(server, client, f"ib_write_bw -R -F -n 20 -q 4 --tos {26 << 2}".split())
    data = fields(scratch / "c", "ip.src == 192.0.2.12 && frame.len > 4096", "vlan.id",
                  "vlan.priority", "ip.dsfield.dscp", "udp.srcport", "tcp.srcport")
    assert {tuple(row[:3]) for row in data} == {("7", "3", "26")}
    # Each QP is a flow of its own, for ECMP. Two may hash alike.
    assert 3 <= len({tuple(row[3:]) for row in data}) <= 4
    assert check(scratch / "c")["violations"] == []


@pytest.mark.parametrize("program", ["ib_write_bw", "ib_read_bw", "ib_send_lat"])
def test_our_tcp_carries_perftest_to_the_kernels_through_loss(mixed, scratch, program):
    kernel, ours = (end.with_options("--transport", "iwarp") for end in mixed)
    ours = ours.with_options("--fault", "drop=2%", "--capture", str(scratch / "c"))
    run_pair(kernel, ours, [program, "-R", "-F", "-n", "50"])
    found = check(scratch / "c")
    assert found["violations"] == [] and found["iwarp_fpdus"] >= 100


def test_the_carrier_comes_and_goes_as_port_events(two_hosts, mixed, softrnic):
    member = softrnic_end(two_hosts[1], softrnic).with_options("--port", "p0")

    def watch(end):
        with started(end.command("stdbuf", "-oL", "ibv_asyncwatch")) as watching:
            wait_for(lambda: "async event FD" in watching.output(), "the program")
            for state, event in (("down", "PORT_ERR"), ("up", "PORT_ACTIVE")):
                two_hosts[0].ip(f"link set eth0 {state}")
                wait_for(lambda: event in watching.output(), event)

    watch(mixed[1])
    with port_owner(mixed[1], "p0"):
        watch(member)
        rping(mixed[0], member)
