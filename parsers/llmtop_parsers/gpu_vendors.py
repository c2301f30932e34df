"""Each GPU vendor's name, and the commands that advice shows for its cards. Readers are in llmtop/sources/gpus."""

from typing import NamedTuple


class Vendor(NamedTuple):
    """A GPU vendor, and the commands that advice shows for its cards.

    Commands are templates that may use `{index}`, and `set_power_limit` also `{watts}`. None: there is none.
    """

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
    # What a thermal reason says of the card, and the advice, where that does not depend on the machine.
    when_hot: str = "throttling for heat"
    cool_down: str | None = None
    # The fields of a sample that none of its cards gives, and how to get a draw that is missing.
    never_gives: tuple[str, ...] = ()
    get_power: str | None = None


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
THERMAL_PRESSURE = "com.apple.system.thermalpressurelevel"
APPLE = Vendor(
    "Apple",
    show_temperature=f"notifyutil -g {THERMAL_PRESSURE}",
    show_slowdown=f"notifyutil -g {THERMAL_PRESSURE}",
    when_hot="slowed by the Mac's thermal pressure",
    cool_down="Give the Mac air, and choose High Power mode if it has one. Let it cool until this prints 0",
    never_gives=("limit_w", "default_limit_w", "energy_j", "pcie_gen", "fan"),
    get_power="install macmon (brew install macmon), and check that macmon pipe runs",
)

_BY_NAME = {vendor.name: vendor for vendor in (NVIDIA, AMD, INTEL, APPLE)}


def vendor_named(name: str) -> Vendor:
    """Returns the vendor of that name. One that we do not know, as another machine may report, gets general advice."""
    return _BY_NAME.get(name) or Vendor(name)
