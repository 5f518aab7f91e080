"""rdma-core's own test suite, from Debian's python3-pyverbs."""

import gzip
import re
import subprocess
import sys
from pathlib import Path

import pytest

INSTALLED = Path("/usr/share/doc/rdma-core/tests")
VENDORS = ("test_mlx5", "test_efa", "test_cuda")
SIW_PASSES = """
    alloc_pd create_cq create_cq_bad_flow create_cq_ex create_cq_with_comp_channel
    create_rc_qp_ex_no_attr create_rc_qp_no_attr create_rc_qp_with_attr dealloc_pd destroy_pd_twice
    dev_list is_fork_initialized multiple_pd_creation open_dev phys_port_cnt_ex query_device
    query_device_ex query_gid query_gid_ex query_gid_table query_gid_table_bad_flow query_pkey
    query_port query_port_bad_flow rdmacm_async_read rdmacm_async_reject_traffic
    rdmacm_sync_traffic reg_mr_bad_flags
""".split()


@pytest.fixture
def run_suite(isolated, scratch):
    """Gives each test's verdict."""
    if not INSTALLED.exists():
        pytest.skip(f"this system leaves {INSTALLED} out when it installs packages")
    suite = scratch / "tests"
    suite.mkdir()
    suite.chmod(0o755)
    for file in INSTALLED.iterdir():
        if file.is_file() and not file.name.startswith(VENDORS):
            copy = suite / file.name.removesuffix(".gz")
            data = file.read_bytes()
            copy.write_bytes(gzip.decompress(data) if file.suffix == ".gz" else data)
            copy.chmod(0o644)

    def run(transport, gid, *selection):
        end = isolated.with_options("--transport", transport, "--log", "off")
        argv = [sys.executable, str(suite / "run_tests.py"), "-v", "--dev", f"{transport}_eth0",
                "--gid", gid, *selection]
        report = subprocess.run(end.command(*argv), capture_output=True, text=True, timeout=600,
                                cwd=scratch).stderr
        print(report)
        return dict(re.findall(r"^\w+ \(tests\.([\w.]+)\)(?s:.*?) \.\.\. (ok|skipped|FAIL|ERROR)",
                               report, re.MULTILINE))

    return run


def with_verdict(verdicts, *wanted):
    return {name for name, verdict in verdicts.items() if verdict in wanted}


def test_roce(run_suite):
    verdicts = run_suite("roce", "1")
    assert len(verdicts) == 170
    assert not with_verdict(verdicts, "FAIL", "ERROR")
    assert len(with_verdict(verdicts, "ok")) >= 120


def test_iwarp(run_suite):
    """Most of the others connect their QPs without rdma_cm, which iWARP cannot do."""
    verdicts = run_suite("iwarp", "0", *(f"-k*.test_{name}" for name in SIW_PASSES))
    assert list(verdicts.values()) == ["ok"] * len(SIW_PASSES)


def test_iwarp_write(run_suite):
    """It reads the target once the Write completes. On a busy host that may be before it lands."""
    tries = (run_suite("iwarp", "0", "-k*.test_rdmacm_async_write") for _ in range(20))
    assert any(with_verdict(verdicts, "ok") for verdicts in tries)
