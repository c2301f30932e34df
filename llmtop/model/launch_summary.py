"""The little that must be kept of a launch to compare a later one with it."""

from dataclasses import asdict, replace
from typing import Any, NamedTuple

from llmtop.model.baselines.load_rates import Band, BandRates
from llmtop.model.differences import TELLING_FACTS
from llmtop.model.launch import Launch
from llmtop_parsers.events import Facts


class LaunchSummary(NamedTuple):
    facts: Facts
    settings: dict[str, str]
    bands: dict[Band, BandRates]

    @classmethod
    def of(cls, launch: Launch) -> "LaunchSummary":
        facts = launch.facts
        telling = Facts(**{name: getattr(facts, name) for name in TELLING_FACTS})
        bands = {band: replace(rates) for band, rates in launch.speed.by_load.bands.items()}
        return cls(telling, launch.settings, bands)

    def to_json(self) -> dict[str, Any]:
        return {
            "facts": {name: getattr(self.facts, name) for name in TELLING_FACTS},
            "settings": self.settings,
            "bands": [{"band": band._asdict(), "rates": asdict(rates)} for band, rates in self.bands.items()],
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "LaunchSummary":
        bands = {Band(**entry["band"]): BandRates(**entry["rates"]) for entry in data["bands"]}
        return cls(Facts(**data["facts"]), data["settings"], bands)
