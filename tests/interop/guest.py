"""The one QEMU guest that runs at a time."""

import os
import subprocess
from pathlib import Path

KERNEL_PEER = str(Path(__file__).with_name("kernel-peer"))
GUEST = f"softrnic{os.getpid()}"


def kernel_peer(*argv):
    return subprocess.run([KERNEL_PEER, *argv], check=True, stdout=subprocess.PIPE,
                          text=True).stdout.strip()


def in_guest(*argv):
    return kernel_peer("run", GUEST, "--", *argv)
