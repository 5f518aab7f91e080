"""Each cause in docs/troubleshooting.md gives the symptom that it is listed under."""

import subprocess

import pytest
from harness.hosts import wait_for
from harness.programs import on_iwarp, rping, run_client, run_pair, started

WRITES = ["ib_write_bw", "-F", "-x", "1", "-n", "5"]


def add_rule(host, hook, rule):
    table = f"table ip test {{ chain one {{ type {hook} priority 0; {rule}; }}; }}"
    result = subprocess.run(host.command("nft", table), capture_output=True, text=True)
    if result.returncode != 0:
        pytest.skip(f"needs nftables in the kernel: {result.stderr}")


def fail_to_write(server, client, stats):
    """Returns the client's output, and the server's counters."""
    with started(stats.on(server, "server").command(*WRITES)) as serving:
        wait_for(lambda: server.listens(18515), "the server")
        with pytest.raises(RuntimeError, match="no answer from QP") as failure:
            run_client(client.command(*WRITES, server.address), serving)
        serving.popen.wait(60)
    return str(failure.value), stats["server"]


def test_a_launcher_that_drops_the_environment(loopback, prefix):
    def lists_ours(*launcher):
        argv = loopback[0].command("env", "-i", *launcher, "/usr/bin/ibv_devices")
        return "roce_lo" in subprocess.run(argv, capture_output=True, text=True).stdout

    assert not lists_ours()
    assert lists_ours(str(prefix / "bin/softrnic"), "run", "--")


def test_a_firewall(two_hosts, veth, stats):
    add_rule(two_hosts[0], "filter hook input", "udp dport 4791 drop")
    assert fail_to_write(*veth, stats)[1]["packets_received"] == 0
    run_pair(*(end.with_options("--udp-port", "4792") for end in veth), WRITES)


def test_nat(two_hosts, veth, stats):
    two_hosts[1].ip("address add 192.0.2.9/24 dev eth0")
    add_rule(two_hosts[1], "nat hook postrouting", "ip daddr 192.0.2.1 snat to 192.0.2.9")
    assert fail_to_write(*veth, stats)[1]["bad_icrc"] > 0
    rping(*on_iwarp(veth))


def test_a_route_with_a_small_mtu(two_hosts, veth, stats):
    two_hosts[1].ip("route add 192.0.2.1 dev eth0 mtu 1000")
    assert "may need a smaller path_mtu" in fail_to_write(*veth, stats)[0]
    run_pair(*veth, [*WRITES, "-m", "512"])
