"""The little that must be kept of a launch to compare a later one with it."""

import math
from collections.abc import Iterable
from dataclasses import asdict, replace
from types import MappingProxyType
from typing import Any, NamedTuple

from llmtop.model.gpu.card import Gpu
from llmtop.model.launches.launch import Launch
from llmtop.model.launches.setup import TELLING_FACTS, Setup
from llmtop.model.speed.load_rates import Band, BandRates
from llmtop.model.speed.prefill_rates import PromptBand, PromptBands, PromptSums
from llmtop.records import Placement
from llmtop_parsers.events import Facts

_KEPT_FACTS = (*TELLING_FACTS, "engine", "weights_bytes")
# Far beyond any real rate, and short of what would overflow.
_MOST_LOG_RATE = 100.0


def _are_sound_sums(sums: PromptSums) -> bool:
    has_work = min(sums.samples, sums.tokens, sums.seconds, sums.depths) > 0
    return has_work and abs(sums.log_rate) < _MOST_LOG_RATE


def _check_types(data: dict[str, Any]) -> None:
    """Raises on a damaged summary, which would otherwise raise much later, inside a rule on the live screen."""
    prompts = list(data.get("prefill_bands", ()))
    entries = [*data["bands"], *prompts]
    numbers = [value for entry in entries for part in ("band", "rates") for value in dict(entry[part]).values()]
    numbers += [data.get("limited_share", 0.0), data.get("power_limit_w") or 0.0]
    texts = [*dict(data["settings"]).values(), *data.get("gpus", ()), data.get("machine", "")]
    is_sound = (
        isinstance(data["settings"], dict)
        and all(map(math.isfinite, numbers))
        and all(_are_sound_sums(PromptSums(**entry["rates"])) for entry in prompts)
        and all(isinstance(text, str) for text in texts)
    )
    if not is_sound:
        raise ValueError("a damaged summary")


def machine_of(placement: Placement | None) -> str:
    """Returns the name that the history knows a server's machine by. That of our own is empty."""
    return placement.group if placement and not placement.local else ""


class SpeedProfile(NamedTuple):
    facts: Facts
    settings: dict[str, str]
    bands: dict[Band, BandRates]
    # The names of the GPUs that it ran on.
    gpus: tuple[str, ...] = ()
    # The name that a server on another machine was watched under. It is empty for this machine.
    machine: str = ""
    # As in a `Setup`.
    given_flags: tuple[str, ...] | None = None
    all_flags_read: bool = True
    # Other programs, paging or heat held it back, so it says nothing of how fast its setup is.
    is_disturbed: bool = False
    # As in its `WorkSums`.
    limited_share: float = 0.0
    power_limit_w: float | None = None
    # Older summaries have none.
    prefill_bands: PromptBands = MappingProxyType({})

    @property
    def setup(self) -> Setup:
        return Setup(self.facts, self.settings, self.given_flags, self.all_flags_read)

    @classmethod
    def of(cls, launch: Launch, gpus: Iterable[Gpu] = (), placement: Placement | None = None) -> "SpeedProfile":
        setup = launch.setup
        facts = setup.facts
        telling = Facts(**{name: getattr(facts, name) for name in _KEPT_FACTS})
        bands = {band: replace(rates) for band, rates in launch.speed.by_load.bands.items()}
        names = [gpu.sample.name or "" for gpu in gpus] or [device.name for device in launch.loaded.devices]
        machine = machine_of(placement)
        given = None if setup.given_flags is None else tuple(setup.given_flags)
        profile = cls(telling, launch.settings, bands, tuple(sorted(names)), machine, given, setup.all_flags_read)
        work = launch.host.work
        return profile._replace(
            is_disturbed=work.disturbance is not None,
            limited_share=work.limited_share,
            power_limit_w=launch.energy.usual_limit_w,
            prefill_bands={band: replace(sums) for band, sums in launch.speed.prefill.bands.items()},
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "facts": {name: getattr(self.facts, name) for name in _KEPT_FACTS},
            "settings": self.settings,
            "bands": [{"band": band._asdict(), "rates": asdict(rates)} for band, rates in self.bands.items()],
            "gpus": list(self.gpus),
            "machine": self.machine,
            "given_flags": None if self.given_flags is None else list(self.given_flags),
            "all_flags_read": self.all_flags_read,
            "is_disturbed": self.is_disturbed,
            "limited_share": self.limited_share,
            "power_limit_w": self.power_limit_w,
            "prefill_bands": [
                {"band": band._asdict(), "rates": asdict(sums)} for band, sums in self.prefill_bands.items()
            ],
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "SpeedProfile":
        """Reads what `to_json` wrote. Raises KeyError, TypeError or ValueError on anything else."""
        _check_types(data)
        bands = {Band(**entry["band"]): BandRates(**entry["rates"]) for entry in data["bands"]}
        gpus = tuple(data.get("gpus", ()))
        # A summary that does not say is most likely of a local server, whose command line was read.
        given = data.get("given_flags", data["settings"] or None)
        flags = None if given is None else tuple(map(str, given))
        all_read = bool(data.get("all_flags_read"))
        profile = cls(Facts(**data["facts"]), data["settings"], bands, gpus, data.get("machine", ""), flags, all_read)
        return profile._replace(
            is_disturbed=bool(data.get("is_disturbed")),
            limited_share=data.get("limited_share", 0.0),
            power_limit_w=data.get("power_limit_w"),
            prefill_bands={
                PromptBand(**entry["band"]): PromptSums(**entry["rates"]) for entry in data.get("prefill_bands", ())
            },
        )
