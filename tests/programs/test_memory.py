"""Registered memory that the program lets go of, and verbs in signal handlers."""

import re

import pytest
from harness.programs import output_of

pytestmark = [pytest.mark.parametrize("transport", ["roce", "iwarp"]),
              pytest.mark.unsanitized("a sanitizer has its own allocator and signal handlers")]


@pytest.fixture
def logged(transport, loopback, prefix):
    """Runs some of the tests, and returns the lines that softrnic printed."""
    def run(tests):
        end = loopback[0].with_options("--transport", transport)
        output = output_of(end, str(prefix / "bin/memory_tests"), f"--gtest_filter={tests}")
        assert re.search(r"PASSED +\] [1-9]", output)
        return re.findall(r"^softrnic: .*", output, re.MULTILINE)

    return run


def test_regions_keep_their_pages_and_handlers_may_call_verbs(logged):
    assert logged("-*Unseen*:*HaveGone*") == []


def test_each_access_to_pages_that_have_gone_is_logged_once(logged):
    assert sum("could not follow" in line for line in logged("*Unseen*:*HaveGone*")) == 8
