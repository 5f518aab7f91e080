"""The DPDK link's own TCP: in virtual time, and against the kernel's."""

import subprocess

from harness.programs import BUILD


def test_own_tcp():
    subprocess.run([BUILD / "tests/tcp/tcp_tests", "--gtest_brief=1"], check=True, timeout=300)
