"""One reading of a GPU, in terms that belong to no one vendor. `None` means not said."""

from typing import Literal, NamedTuple

Throttle = Literal["power", "thermal", "hardware", "hardware_thermal", "power_brake", "clock_setting"]


class GpuSample(NamedTuple):
    key: str
    index: int  # type: ignore[assignment]
    name: str | None = None
    vendor: str = "NVIDIA"
    driver: str | None = None
    lost: bool = False
    power_w: float | None = None
    limit_w: float | None = None
    default_limit_w: float | None = None
    energy_j: float | None = None
    temperature_c: float | None = None
    slowdown_c: float | None = None
    memory_used: int | None = None
    memory_total: int | None = None
    unified: bool = False
    # System memory that a card with its own is using too.
    borrowed_bytes: int | None = None
    processes: tuple[tuple[int, int | None], ...] = ()
    load: float | None = None
    clock_mhz: int | None = None
    max_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    peak_bytes_per_s: float | None = None
    throttles: tuple[Throttle, ...] | None = None
    pcie_gen: int | None = None
    pcie_max_gen: int | None = None
    pcie_width: int | None = None
    pcie_max_width: int | None = None
    fan: float | None = None
    # What a program could still allocate: the driver's reserve is neither used nor free.
    memory_free: int | None = None
    # The codes of NVIDIA's Xid errors of the last minute, oldest first, each once. DCGM gives its last, of any age.
    xid: tuple[int, ...] | None = None
    max_memory_clock_mhz: int | None = None
    memory_temperature_c: float | None = None
    # A GeForce card lowers its clocks to hold this, which is below `slowdown_c`.
    target_temperature_c: float | None = None
    laptop: bool = False
    on_battery: bool | None = None
    max_limit_w: float | None = None
    # Split into instances, which leaves the load unknown.
    mig: bool = False
    # Suspended, or left alone so that it can be: it was not read.
    asleep: bool = False
    # A process may be on this card and yet not in `processes`.
    processes_hidden: bool = False
    # About how long the source repeats a reading, where it is not fresh at each poll.
    refresh_s: float | None = None
    # A laptop is plugged into a supply that gives less than it needs.
    on_weak_supply: bool | None = None
