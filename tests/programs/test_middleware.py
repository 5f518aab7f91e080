"""UCX, libfabric, uDAPL, qperf and fio from Debian, unmodified and with no workaround."""

import json
import re
import shutil
import subprocess

import pytest
from harness.hosts import wait_for
from harness.programs import output_of, run_client, run_cm_pair, run_pair, started

UCX = ["env", "UCX_TLS=rc_verbs,ud_verbs", "UCX_NET_DEVICES=roce_eth0:1"]


@pytest.fixture(params=["roce", "iwarp"])
def ends(request, veth):
    return tuple(end.with_options("--transport", request.param) for end in veth)


def run_over_tcp_port(server, client, port, serve, ask, server_exits=True):
    """For a server that first listens on a TCP port of its own."""
    with started(server.command(*serve)) as serving:
        wait_for(lambda: server.listens(port) or serving.popen.poll() is not None, "the server")
        output = run_client(client.command(*ask), serving)
        if server_exits:
            serving.finish()
    return output


@pytest.mark.parametrize("test", [
    "tag_lat", "tag_bw -s 100000", "ucp_put_lat", "ucp_put_bw -s 100000", "ucp_get -s 100000",
    "ucp_add", "ucp_fadd", "ucp_swap", "ucp_cswap", "am_lat -x rc_verbs -d roce_eth0:1",
    "cswap -x rc_verbs -d roce_eth0:1", "am_lat -x ud_verbs -d roce_eth0:1",
])
def test_ucx_perftest(veth, test, stats):
    server, client = veth
    # Debian 13's takes itself for an MPI rank unless its standard input is a terminal.
    terminal = ["sh", "-c", 'exec "$@" </dev/ptmx', "sh"]
    argv = [*UCX, *terminal, "ucx_perftest", "-n", "50", "-w", "2", "-t", *test.split()]
    assert re.search(r"Final: +50 ", run_pair(server, stats.on(client, "client"), argv))
    assert stats["client"]["packets_sent"] >= 50


@pytest.mark.parametrize("transport, endpoint, size", [
    ("roce", "msg", 65536), ("roce", "rdm", 65536), ("roce", "dgram", 512),
    ("iwarp", "msg", 65536), ("iwarp", "rdm", 65536),
])
@pytest.mark.parametrize("link", ["veth", "memif", "shared"])
def test_fi_pingpong(request, link, transport, endpoint, size, stats):
    server, client = (end.with_options("--transport", transport)
                      for end in request.getfixturevalue(link))
    argv = f"fi_pingpong -p verbs -e {endpoint} -I 20 -S {size} -c".split()
    output = run_over_tcp_port(server, stats.on(client, "client"), 47592, argv,
                               [*argv, server.address])
    assert "=20 " in output
    assert stats["client"]["bytes_sent"] > 20 * size


def test_libfabric_takes_loopback_last(veth):
    listing = output_of(veth[0], *"fi_info -p verbs -t FI_EP_DGRAM".split())
    domains = re.findall("domain: (.*)", listing)
    assert (domains[0], domains[-1]) == ("roce_eth0-dgram", "roce_lo-dgram")


@pytest.fixture
def dapl(scratch):
    """Gives the command of a uDAPL program, with the registry that `devices` prints at that end."""
    if not shutil.which("dtest"):
        pytest.skip("this distribution has no uDAPL")

    def command(end, words):
        registry = scratch / f"{end.rdma_address}.conf"
        devices = [*end.prefix[:-1], "devices", *end.options, "--dat-conf"]
        registry.write_bytes(subprocess.run(devices, check=True, capture_output=True).stdout)
        registry.chmod(0o644)
        device = registry.read_text().split()[0]
        return ["env", f"DAT_OVERRIDE={registry}", *words.format(device).split()]

    return command


@pytest.mark.parametrize("transport, program", [
    ("roce", "dtest -b 4096 -B 4"), ("iwarp", "dtest -b 4096 -B 4"), ("roce", "dtestx")])
def test_dtest(veth, transport, program, dapl):
    server, client = (end.with_options("--transport", transport) for end in veth)
    serve = dapl(server, f"{program} -P {{}}")
    ask = dapl(client, f"{program} -P {{}} -h {server.address}")
    assert "PASSED" in run_over_tcp_port(server, client, 15828, serve, ask)


def test_dapltest(ends, dapl):
    server, client = ends
    ask = dapl(client, f"dapltest -T T -s {server.address} -D {{}} -i 5 -V "
                       "client SR 256 server RW 4096 server RR 4096 server SR 256")
    output = run_cm_pair(server, client, dapl(server, "dapltest -T S -D {}"), ask, False)
    # dapltest gives no totals for a run that has ended within one tick of its clock.
    assert "Total RDMA Write" in output or "Test completed successfully" in output


QPERF = ["rc_lat", "rc_bw", "rc_bi_bw", "rc_rdma_read_bw", "rc_rdma_read_lat", "rc_rdma_write_bw",
         "rc_rdma_write_lat", "rc_rdma_write_poll_lat", "rc_compare_swap_mr", "rc_fetch_add_mr",
         "ver_rc_compare_swap", "ver_rc_fetch_add"]


def test_qperf(ends):
    server, client = ends
    ask = ["qperf", server.address, "-cm1", "-t", "1", "-uu", *QPERF]
    output = run_over_tcp_port(server, client, 19765, ["qperf"], ask, server_exits=False)
    results = re.findall(r"^(\w+):\n +\w+ += +([\d.]+)", output, re.MULTILINE)
    assert [name for name, value in results if float(value) > 0] == QPERF


@pytest.mark.parametrize("verb", ["write", "read", "send"])
def test_fio(ends, verb):
    server, client = ends
    fio = "fio --thread --ioengine=rdma --port=8998 --bs=4k --size=64k --name=job".split()
    ask = [*fio, f"--hostname={server.address}", "--rw=write", "--iodepth=1", f"--verb={verb}",
           "--output-format=json"]
    output = run_cm_pair(server, client, [*fio, "--rw=read", "--iodepth=16"], ask)
    job = json.JSONDecoder().raw_decode(output[output.index("{"):])[0]["jobs"][0]
    assert (job["error"], job["write"]["io_bytes"]) == (0, 65536)


@pytest.mark.parametrize("link", ["veth", "mixed", "memif"])
def test_mckey(request, link, stats):
    receiver, sender = request.getfixturevalue(link)
    argv = ["mckey", "-m", "239.1.2.3", "-b"]
    with started(stats.on(receiver, "receiver").command(*argv, receiver.rdma_address)) as receiving:
        run_client(sender.command(*argv, sender.rdma_address, "-s"), receiving)
        assert "data transfers complete" in receiving.finish()
    assert stats["receiver"]["packets_received"] == 10
