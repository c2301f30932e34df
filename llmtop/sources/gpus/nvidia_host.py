"""What the operating system says about NVIDIA's cards. Nothing here wakes one."""

import contextlib
import platform
from collections.abc import Sequence
from pathlib import Path

import psutil

from llmtop.sources.files import sysfs_root
from llmtop.sources.gpus import sysfs

# SMBIOS: portable, laptop, notebook, sub notebook, tablet, convertible, detachable.
_LAPTOP_CHASSIS = (8, 9, 10, 14, 30, 31, 32)
# The kernel gives its first PID namespace this fixed number.
_HOST_PID_NAMESPACE = "pid:[4026531836]"


def pci_devices() -> list[Path]:
    """Returns the driver's cards in bus order, which is NVML's. One handed to a virtual machine is not among them."""
    return sorted((sysfs_root() / "bus/pci/drivers/nvidia").glob("*:*:*.*"))


def may_suspend(device: Path) -> bool:
    return sysfs.text(device / "power/control") == "auto"


def is_built_into_laptop(device: Path) -> bool:
    external = sysfs.text(device / "removable") == "removable"
    return not external and sysfs.whole(sysfs_root() / "class/dmi/id/chassis_type") in _LAPTOP_CHASSIS


def _in_pid_namespace() -> bool:
    with contextlib.suppress(OSError):
        return str(Path("/proc/self/ns/pid").readlink()) != _HOST_PID_NAMESPACE
    return False


def hides_processes(listed: Sequence[int]) -> bool:
    """Whether the driver's list of processes is of no use to us.

    WSL2 lists none. In a container, a driver lists none, or the host's PIDs, or ours: only the last will do.
    """
    if "microsoft" in platform.release().lower():
        return True
    return _in_pid_namespace() and not (listed and all(map(psutil.pid_exists, listed)))
