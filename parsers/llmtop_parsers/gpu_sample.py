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
