"""The shim as a guest in a process: what it brings, what it exports, and how it is found."""

import os
import re
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from harness.libraries import GLIBC, exports, needed, unwrapped_verbs
from harness.programs import BUILD, output_of

BRINGS_NOTHING = pytest.mark.unsanitized("a sanitizer's runtime is a shared library")
OWN_LOADER = pytest.mark.unsanitized("a sanitizer's dlopen ignores RPATH, and refuses to bind deep")
MAPPED = "print(*{line.split('/')[-1] for line in open('/proc/self/maps') if '.so' in line})"


@pytest.fixture
def shim(prefix):
    return prefix / "lib/softrnic/libsoftrnic.so"


@pytest.fixture
def plugins(scratch):
    return shutil.copytree(BUILD / "tests/plugin", scratch / "plugin", symlinks=True)


def python(end, *lines):
    return output_of(end, sys.executable, "-c", "\n".join(["import ctypes, os", *lines]))


@BRINGS_NOTHING
def test_it_needs_only_glibc(shim):
    assert "libc.so.6" in needed(shim)
    assert [name for name in needed(shim) if not GLIBC.match(name)] == []


def test_it_exports_only_verbs_and_hooks(shim):
    libraries = re.findall(r"=> (/\S+)", subprocess.check_output(["ldd", shim], text=True))
    in_glibc = {name.split("@")[0] for library in libraries if GLIBC.match(Path(library).name)
                for name in exports(library)}
    assert [name for name in exports(shim) if "ibv_" not in name and name not in in_glibc] == []


def test_every_verb_that_takes_our_objects_is_wrapped_at_its_version(shim):
    libraries = subprocess.check_output(["ldd", shutil.which("ibv_devices")], text=True)
    system = re.search(r"libibverbs.so.1 => (\S+)", libraries)[1]
    assert len(exports(system)) > 70
    assert unwrapped_verbs(system, shim) == set()


@BRINGS_NOTHING
def test_an_open_device_and_a_capture_bring_no_library(loopback, scratch):
    load = "verbs = ctypes.CDLL('libibverbs.so.1')"
    use = ["verbs.ibv_get_device_list.restype = ctypes.POINTER(ctypes.c_void_p)",
           "device = ctypes.c_void_p(verbs.ibv_get_device_list(None)[0])"]
    script = "\n".join(["import ctypes", load, use[0], "verbs.ibv_get_device_list(None)", MAPPED])
    plain = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    end = loopback[0].with_options("--capture", str(scratch / "c.pcap"))
    ours = python(end, load, *use, "assert verbs.ibv_open_device(device)", MAPPED).split()
    assert [name for name in set(ours) - set(plain) if not GLIBC.match(name)] == ["libsoftrnic.so"]


@BRINGS_NOTHING
@pytest.mark.parametrize("link, drivers", [("af_packet", ["af_packet"]), ("memif", [])])
def test_dpdk_brings_only_the_driver_of_its_port(request, link, drivers):
    end, _ = request.getfixturevalue(link)
    mapped = python(end, "verbs = ctypes.CDLL('libibverbs.so.1')",
                    "verbs.ibv_get_device_list.restype = ctypes.POINTER(ctypes.c_void_p)",
                    "verbs.ibv_open_device(ctypes.c_void_p(verbs.ibv_get_device_list(None)[0]))",
                    MAPPED)
    assert re.findall(r"librte_net_([a-z_0-9]+)", mapped) == drivers
    assert re.findall(r"lib(?:stdc\+\+|fmt|pcap|isal)\.", mapped) == []


# The signals that are blocked or ignored change while a program waits for its child.
STATE = ("grep -E '^(Threads|SigCgt|Cpus_allowed|Umask):' /proc/{0}/status; "
         "ls /proc/{0}/fd")


@BRINGS_NOTHING
@pytest.mark.parametrize("argv", [
    ["sh", "-c", STATE.format("$$")],
    ["make", "-sf", "/dev/null", "--eval", "all:;" + STATE.format("$$PPID")],
    [sys.executable, "-c", f"import os; os.system({STATE.format('$PPID')!r})"],
], ids=["sh", "make", "python"])
def test_a_program_without_verbs_is_as_it_was(prefix, argv):
    plain, ours = (subprocess.run([*before, *argv], capture_output=True, text=True, check=True)
                   for before in ([], [prefix / "bin/softrnic", "run", "--"]))
    assert "Threads:\t1\n" in plain.stdout
    assert (ours.stdout, ours.stderr) == (plain.stdout, "")


@pytest.mark.unsanitized("valgrind and a sanitizer exclude each other")
def test_it_leaves_nothing_on_the_heap_of_a_program_without_verbs(loopback):
    assert "All heap blocks were freed" in output_of(loopback[0], "valgrind", "true")


@OWN_LOADER
@pytest.mark.parametrize("plugin, library, mode", [
    ("linking", "", "RTLD_LOCAL"),
    ("linking", "", "RTLD_DEEPBIND"),
    ("opening", "libibverbs.so", "RTLD_LOCAL"),
    ("opening", "libibverbs.so.1", "RTLD_LOCAL"),
    ("opening", "{}/libibverbs.so.1", "RTLD_LOCAL"),
])
def test_a_program_keeps_its_own_libibverbs(loopback, plugins, plugin, library, mode):
    load = f"plugin = ctypes.CDLL('{plugins}/lib{plugin}_plugin.so', os.{mode})"
    output = python(loopback[0], load, f"plugin.print_devices(b'{library.format(plugins)}')")
    assert output == "roce_lo\nhardware0\n"


@OWN_LOADER
def test_the_loader_still_knows_its_caller_and_its_errors(loopback, plugins):
    output = python(loopback[0], f"plugin = ctypes.CDLL('{plugins}/liblinking_plugin.so')",
                    "plugin.finds_next.restype = ctypes.c_bool",
                    "print(plugin.finds_next(b'ibv_cmd_alloc_pd'))",
                    "try: plugin.ibv_open_device", "except AttributeError as error: print(error)")
    assert re.fullmatch(r"True\n.*undefined symbol: ibv_open_device\n", output)


def warnings(softrnic, *argv):
    result = subprocess.run([*softrnic, "run", *argv], capture_output=True, text=True, check=True)
    return result.stderr.splitlines()


def test_a_static_program_gets_one_line(softrnic):
    (line,) = warnings(softrnic, "/sbin/ldconfig", "--version")
    assert line.startswith("softrnic: /sbin/ldconfig is linked statically")
    assert warnings(softrnic, "--log", "off", "/sbin/ldconfig", "--version") == []


def test_the_loader_as_a_program_gets_no_line(softrnic):
    program = shutil.which("true")
    loader = re.search(r"/\S*/ld-linux\S*", subprocess.check_output(["ldd", program], text=True))[0]
    assert warnings(softrnic, loader, program) == []


@pytest.mark.unsanitized("the loader complains that it may not preload the sanitizer")
@pytest.mark.parametrize("bit, words", [(stat.S_ISUID, "is setuid"), (stat.S_ISGID, "is setgid")])
def test_a_privileged_program_gets_one_line(softrnic, scratch, bit, words):
    if os.geteuid() != 0 or os.statvfs(scratch).f_flag & os.ST_NOSUID:
        pytest.skip("needs a setuid file of another user")
    program = Path(shutil.copy(shutil.which("true"), scratch / "privileged"))
    program.chmod(0o755 | bit)
    (line,) = warnings(["env", f"PATH={scratch}:{os.environ['PATH']}", *softrnic], program.name)
    assert line.startswith(f"softrnic: {program} {words}")
    assert warnings(softrnic[-1:], program) == []
