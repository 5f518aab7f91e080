"""rdma_cm programs against rxe, siw and siw with CRCs: both links, both roles."""

import pytest
from harness.programs import PERFTESTS, perftest_rows, run_cm_pair, run_pair, softrnic_end

pytestmark = pytest.mark.parametrize("guest", ["rxe", "siw", "siw-crc"], indirect=True)


def rping(server, client, count=3, address=None):
    argv = ["rping", "-C", str(count), "-V", "-S", "5000"]
    serve = [*argv, "-s", *(["-a", address] if address else [])]
    ask = [*argv, "-c", "-v", "-a", address or server.rdma_address]
    assert run_cm_pair(server, client, serve, ask).count("ping data") == count


def ucmatose(server, client):
    output = run_cm_pair(server, client, ["ucmatose"], ["ucmatose", "-s", server.rdma_address])
    assert "data transfers complete" in output


def test_rping(pair, ours):
    rping(*pair(ours))


def test_rping_with_faults(pair, ours, transport):
    kernel_tcp = transport == "iwarp" and not ours.dpdk_address
    rping(*pair(ours.with_options("--fault", "delay=2ms" if kernel_tcp else "drop=2%")), count=20)


def test_ucmatose(pair, ours):
    ucmatose(*pair(ours))


@pytest.mark.parametrize("program", PERFTESTS)
def test_perftest(pair, ours, transport, program):
    if transport == "iwarp" and "atomic" in program:
        pytest.skip("siw has no atomics")
    assert len(perftest_rows(run_pair(*pair(ours), [program, "-R", "-F", "-n", "20"]))) == 1


@pytest.mark.parametrize("options", ["--mpa-revision 1", "--mpa-crc off", "--mpa-rtr read",
                                     "--mpa-rtr none"])
def test_mpa_options(pair, bridge, softrnic, transport, options):
    if transport != "iwarp":
        pytest.skip("for iWARP")
    end = softrnic_end(bridge, softrnic, "192.0.2.1").with_options(
        "--transport", "iwarp", *options.split())
    if "revision" in options and pair(end)[0] is end:
        pytest.skip("siw takes no revision 1 Reply to its revision 2 Request")
    # In revision 1, siw tells its server an ORD of 0, with which rping cannot READ.
    program = ucmatose if "revision" in options else rping
    program(*pair(end))


def test_the_address_of_a_real_device_goes_to_the_kernel(pair, guest, inside, transport):
    """The other end has no softrnic, and so no way to our devices."""
    end = inside.with_options("--transport", transport)
    rping(*pair(end))
    rping(*pair(end), address=guest.address)
