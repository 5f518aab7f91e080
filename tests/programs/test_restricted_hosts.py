"""Hosts that allow less than this one, as restrictions.cpp imitates them."""

import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace

import pytest
from harness.hosts import IS_ROOT
from harness.programs import SOURCE, output_of, rping, run_pair

pytestmark = pytest.mark.unsanitized("another library is preloaded before the sanitizer's")


@pytest.fixture
def with_sysctls(two_hosts):
    """Runs a command whose /proc/sys has only the given settings of the kernel."""
    def run(argv, **settings):
        script = ["mount -t tmpfs none /proc/sys", "mkdir /proc/sys/kernel",
                  *(f"echo {value} >/proc/sys/kernel/{name}" for name, value in settings.items()),
                  'exec "$@"']
        inside = two_hosts[0].command("unshare", "--mount", "sh", "-ec", "\n".join(script), "sh")
        return subprocess.run([*inside, *argv], capture_output=True, text=True, timeout=60)

    return run


# Without root, the tests' own namespace makes everyone its root.
needs_root = pytest.mark.skipif(not IS_ROOT, reason="needs root, to become another user")


@needs_root
@pytest.mark.parametrize("setting, advice", [
    (1, "`sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0`"),
    (0, "the kernel refuses the ID map"),
])
def test_isolate_names_what_refuses_the_id_map(softrnic, restricted, with_sysctls, setting, advice):
    result = with_sysctls([*restricted("apparmor"), *softrnic, "run", "--isolate", "true"],
                          apparmor_restrict_unprivileged_userns=setting)
    assert result.returncode == 2
    # The `isolated` fixture skips on these words.
    assert "cannot make a user and network namespace: Permission denied" in result.stderr
    assert advice in result.stderr and ("AppArmor" in result.stderr) == bool(setting)


def test_the_harness_does_without_namespaces_under_apparmor(softrnic, restricted, scratch):
    shutil.copy(SOURCE / "tools/devtools/harness/hosts.py", scratch)
    script = "import hosts; print(hosts.Network().add_host_if_allowed().command())"
    argv = [*restricted("apparmor"), *softrnic[:-1], sys.executable, "-Bc", script]
    assert subprocess.check_output(argv, cwd=scratch, text=True, timeout=60) == "[]\n"


@pytest.mark.parametrize("program", ["ib_write_bw", "ib_read_bw", "ib_send_bw"])
def test_the_usual_socket_buffers_hold_a_large_window(veth, restricted, stats, program):
    """The lanes must keep the order, and have room."""
    ends = [stats.on(replace(end, prefix=[*restricted("small-buffers"), *end.prefix]), name)
            for end, name in zip(veth, ("server", "client"))]
    run_pair(*ends, [program, "-F", "-n", "10000", "--noPeak"])
    for name in "server", "client":
        assert stats[name]["retransmitted_packets"] == stats[name]["reordered_packets"] == 0


def test_the_usual_send_buffer_does_not_cap_the_window(two_hosts, veth, restricted, stats):
    """A slow interface keeps packets charged to their socket, whose buffer holds 425,984 bytes."""
    for host in two_hosts:
        host.ip("link set eth0 mtu 4200")
    sender = two_hosts[1]
    sender.run(*"tc qdisc add dev eth0 root tbf rate 200mbit burst 128k limit 8m".split())
    ends = [stats.on(replace(end, prefix=[*restricted("small-buffers"), *end.prefix]), name)
            for end, name in zip(veth, ("server", "client"))]
    backlogs = []
    with ThreadPoolExecutor() as pool:
        run = pool.submit(run_pair, *ends, ["ib_write_bw", "-F", "-m", "4096", "-n", "1000"])
        while not wait([run], timeout=0.05).done:
            backlogs += re.findall(r'"backlog":(\d+)', sender.run(*"tc -s -j qdisc".split()))
    run.result()
    assert max(map(int, backlogs)) > 550_000
    assert stats["server"]["reordered_packets"] == stats["server"]["bad_icrc"] == 0


@pytest.fixture
def relayed(veth, restricted):
    """An end whose kernel cannot steer, and a usual one."""
    return replace(veth[0], prefix=[*restricted("no-steering"), *veth[0].prefix]), veth[1]


@pytest.mark.parametrize("client", [0, 1], ids=["same_host", "other_host"])
def test_the_broker_relays_where_the_kernel_cannot_steer(relayed, verify, client):
    rping(relayed[0], relayed[client])
    output = run_pair(relayed[0], relayed[client], [verify, "-R", relayed[0].address, "-n", "6"])
    assert "verified 224 operations" in output


def test_a_relayed_port_refuses_multicast(relayed):
    output = output_of(relayed[0], "mckey", "-m", "239.1.2.3", "-b", relayed[0].address, "-s")
    assert "multicast needs a kernel that steers" in output and "MULTICAST_ERROR" in output


def test_programs_run_where_no_file_may_grow(loopback, verify):
    ends = [replace(end, prefix=["prlimit", "--fsize=0", *end.prefix]) for end in loopback]
    quiet = ["sh", "-c", 'exec "$@" >/dev/null 2>&1', "sh", verify, "-n", "6"]
    assert run_pair(*ends, quiet) == ""


def test_regions_keep_their_pages_on_an_old_kernel(loopback, prefix, restricted):
    end = replace(loopback[0], prefix=[*restricted("old-memory"), *loopback[0].prefix])
    output = output_of(end, str(prefix / "bin/memory_tests"), "--gtest_filter=-*LosesNoStore*")
    assert "[  PASSED  ]" in output
