"""conda-forge's rdma-core, whose programs find their own libibverbs by RPATH."""

import subprocess
import sys

import pytest
from harness.libraries import exports, unwrapped_verbs
from harness.programs import output_of, run_cm_pair, run_pair


@pytest.fixture(scope="session")
def newest_rdma_core(conda):
    return conda("rdma-core", "rdma-core=65")


def test_every_verb_of_rdma_core_65_is_wrapped(prefix, newest_rdma_core):
    library = newest_rdma_core / "lib/libibverbs.so.1"
    assert len(exports(library)) > 90
    assert unwrapped_verbs(library, prefix / "lib/softrnic/libsoftrnic.so") == set()


@pytest.mark.parametrize("driver", ["libefa.so.1", "libmlx5.so.1"])
def test_a_driver_finds_the_private_symbols_of_its_release(newest_rdma_core, loopback, driver):
    end = loopback[0]
    load = f"import ctypes; ctypes.CDLL('{newest_rdma_core}/lib/{driver}'); print('loaded')"
    assert output_of(end, sys.executable, "-c", load) == "loaded\n"


def test_it_runs_on_the_dpdk_link_beside_the_systems_drivers(newest_rdma_core, af_packet):
    pingpong = str(newest_rdma_core / "bin/ibv_rc_pingpong")
    assert "1000 iters" in run_pair(*af_packet, [pingpong, "-g", "1"])


def test_programs_of_rdma_core_65(newest_rdma_core, veth):
    assert "roce_eth0" in output_of(veth[0], str(newest_rdma_core / "bin/ibv_devinfo"), "-v")
    pingpong = str(newest_rdma_core / "bin/ibv_rc_pingpong")
    assert "1000 iters" in run_pair(*veth, [pingpong, "-g", "1"])
    rping = [str(newest_rdma_core / "bin/rping"), "-C", "3", "-V"]
    for transport in ("roce", "iwarp"):
        ends = (end.with_options("--transport", transport) for end in veth)
        output = run_cm_pair(*ends, [*rping, "-s"], [*rping, "-c", "-v", "-a", "192.0.2.1"])
        assert output.count("ping data") == 3


def test_a_program_built_for_an_old_glibc_sees_the_device_in_sysfs(conda, loopback):
    find = conda("findutils", "findutils") / "bin/find"
    assert "__fxstatat" in subprocess.check_output(["nm", "--dynamic", find], text=True)
    path = "/sys/class/infiniband/roce_lo/node_guid"
    assert output_of(loopback[0], str(find), path, "-type", "f") == f"{path}\n"
