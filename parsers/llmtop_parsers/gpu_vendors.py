"""Each GPU vendor's name, and the commands that advice shows for its cards. Readers are in llmtop/sources/gpus."""

from typing import NamedTuple


class Vendor(NamedTuple):
    """Commands are templates that may use `{index}`, and `set_power_limit` also `{watts}`. None: there is none."""

    name: str
    show_temperature: str = "sensors"
    show_slowdown: str = "sensors"
    set_power_limit: str | None = None
    release_clocks: str | None = None
    # What its driver writes to the kernel's log when it loses a card, and the command that finds it.
    fault: str = "an error from its driver"
    show_fault: str = "sudo dmesg"
    release_memory_clock: str | None = None
    # Lets a laptop's card draw more than its base limit.
    start_boost: str | None = None
    # For a card that does not tell its own. Few of the vendor's cards keep their clocks at this.
    usual_slowdown_c: float | None = None


NVIDIA = Vendor(
    "NVIDIA",
    show_temperature="nvidia-smi -i {index} -q -d TEMPERATURE",
    show_slowdown="nvidia-smi -i {index} -q -d PERFORMANCE",
    set_power_limit="sudo nvidia-smi -i {index} -pl {watts:.0f}",
    release_clocks="sudo nvidia-smi -i {index} -rgc",
    fault="an Xid error",
    show_fault="sudo dmesg | grep -i xid",
    release_memory_clock="sudo nvidia-smi -i {index} -rmc",
    start_boost="sudo systemctl enable --now nvidia-powerd",
    usual_slowdown_c=90.0,
)
AMD = Vendor("AMD", show_fault="sudo dmesg | grep -i amdgpu")
INTEL = Vendor("Intel", show_fault="sudo dmesg | grep -wE 'xe|i915'")

_BY_NAME = {vendor.name: vendor for vendor in (NVIDIA, AMD, INTEL)}


def vendor_named(name: str) -> Vendor:
    """Another machine may report a vendor that we do not know, which gets general advice."""
    return _BY_NAME.get(name) or Vendor(name)
