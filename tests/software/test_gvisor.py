"""Inside gVisor, whose kernel announces no interfaces and steers no datagrams."""

import json
import subprocess
import sys

import pytest
from harness.hosts import IS_ROOT
from harness.programs import SOURCE

pytestmark = pytest.mark.skipif(not IS_ROOT, reason="runsc needs root")

PROLOGUE = """
import json, pathlib, sys
from harness.hosts import Host
from harness.programs import *
softrnic, options, scratch = json.loads(sys.argv[1])
end = softrnic_end(Host(), softrnic).with_options(*options, "--stats-file", f"{scratch}/%p.json")
"""
EPILOGUE = """
print(json.dumps([json.loads(file.read_text()) for file in pathlib.Path(scratch).glob("*.json")]))
"""


@pytest.fixture
def sandbox(softrnic, scratch, tmp_path):
    """Runs Python that uses `end`, with only a loopback. Returns each process's statistics."""
    def run(code, *options):
        argv = ["runsc", f"--root={tmp_path}", "--network=none", "--ignore-cgroups", "do",
                "env", f"PYTHONPATH={SOURCE / 'tools/devtools'}", sys.executable, "-c",
                PROLOGUE + code + EPILOGUE, json.dumps([softrnic, options, str(scratch)])]
        return json.loads(subprocess.check_output(argv, stdin=subprocess.DEVNULL, timeout=300))

    return run


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
@pytest.mark.parametrize("transport", ["roce", "iwarp"])
def test_rping_between_two_processes(sandbox, transport, address):
    reports = sandbox(f"rping(end, end, 10, '{address}')", "--transport", transport)
    assert [report["counters"]["bytes_sent"] >= 50_000 for report in reports] == [True, True]
    assert not any(any(report["drops"].values()) for report in reports)


@pytest.mark.parametrize("transport", ["roce", "iwarp"])
def test_every_byte_of_random_operations_arrives(sandbox, verify, transport):
    code = f"assert 'verified' in run_pair(end, end, ['{verify}', '-R', end.address, '-n', '6'])"
    reports = sandbox(code, "--transport", transport)
    assert [report["counters"]["bytes_sent"] > 100_000 for report in reports] == [True, True]


WITHDRAWAL = """
import ctypes, os, socket, struct
cm = ctypes.CDLL("librdmacm.so.1")
cm.rdma_create_event_channel.restype = ctypes.POINTER(ctypes.c_int)
channel, cm_id = cm.rdma_create_event_channel(), ctypes.c_void_p()
assert cm.rdma_create_id(channel, ctypes.byref(cm_id), None, 0x106) == 0
address = struct.pack("H2x4s8x", socket.AF_INET, socket.inet_aton("127.0.0.1"))
assert cm.rdma_resolve_addr(cm_id, None, address, 1000) == 0
os.read(channel[0], 8)  # A thread in rdma_get_cm_event does this before it takes the lock.
print(cm.rdma_destroy_id(cm_id), os.get_blocking(channel[0]))
"""


def test_an_event_can_be_withdrawn_from_a_reader_that_has_woken_for_it(sandbox):
    sandbox(f"assert '0 True' in output_of(end, sys.executable, '-c', {WITHDRAWAL!r}, seconds=30)")


def test_datagrams(sandbox):
    reports = sandbox("run_cm_pair(end, end, ['udaddy'], ['udaddy', '-s', end.address])")
    assert [report["counters"]["bytes_received"] >= 1000 for report in reports] == [True, True]
