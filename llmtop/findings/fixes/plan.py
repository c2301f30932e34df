"""One launch's change, put together from the proposals for each of its findings."""

from collections.abc import Mapping
from typing import NamedTuple

from llmtop.figures.context_room import Room, whole_context
from llmtop.findings.fixes.configuration import Configuration
from llmtop.model.launches.launch import Launch
from llmtop_parsers.controls import Purpose
from llmtop_parsers.events import EngineName
from llmtop_parsers.fix import Fix
from llmtop_parsers.flags import OFF

# The value of a setting that is to be left out.
DROP = None
Changes = Mapping[Purpose, str | None]

CACHE_TYPES: tuple[Purpose, ...] = ("key cache type", "value cache type")
# They size the KV cache between them, so none is safe to change without the others.
CACHE_SIZING: tuple[Purpose, ...] = (
    "slots",
    "shared context",
    "context cap",
    "whole context",
    "request context",
    *CACHE_TYPES,
)


class Layout(NamedTuple):
    """How the KV cache is divided. `context` is the most tokens that one request may have, and `whole` that of all."""

    slots: int
    context: int
    whole: int
    is_shared: bool


class Proposal(NamedTuple):
    changes: Changes
    # Completes "Restart with FLAGS: ", and may go on to say what it costs.
    effect: str
    layout: Layout | None = None
    # Why it may not be safe, to follow "If ". With this there is a sentence, and no fix.
    condition: str = ""


class Hint(NamedTuple):
    """A step in words, where too little is known to name flags."""

    sentence: str


class Refusal(NamedTuple):
    """Why a remedy cannot help this launch."""

    sentence: str


# None: it is in force already, or the engine has nothing of the kind.
Answer = Proposal | Hint | Refusal | None


class Plan:
    def __init__(self, launch: Launch, engine: EngineName | None, room: Room) -> None:
        self.launch = launch
        self.room = room
        self.now = Configuration(launch.setup, engine)
        self.present_layout = _layout_of(launch, engine)
        # With the proposals that have been accepted.
        self.layout = self.present_layout
        self.changes: dict[Purpose, str | None] = {}
        self._accepted: list[Proposal] = []

    def accept(self, proposal: Proposal) -> None:
        self._accepted.append(proposal)
        self.changes.update(proposal.changes)
        self.layout = proposal.layout or self.layout

    def _around(self, proposal: Proposal) -> Changes:
        purposes = set(proposal.changes)
        if not purposes.isdisjoint(CACHE_SIZING):
            purposes.update(CACHE_SIZING)
        return {purpose: value for purpose, value in self.changes.items() if purpose in purposes}

    def fix_around(self, proposal: Proposal) -> Fix:
        """Returns the plan's changes to a proposal's settings, and to those that must change with them."""
        return self.fix_of(self._around(proposal))

    def is_joined(self, proposal: Proposal) -> bool:
        """Whether its fix also holds what another proposal asked for."""
        around = self._around(proposal).keys()
        others = (other for other in self._accepted if other.changes != proposal.changes)
        return any(not around.isdisjoint(other.changes) for other in others)

    def fix_of(self, changes: Changes) -> Fix:
        flags: dict[str, str | None] = {}
        dropped: list[str] = []
        variables: dict[str, str] = {}
        for purpose, value in changes.items():
            control = self.now.control(purpose) or self.now.engine.controls[purpose][0]
            if value is DROP:
                dropped.append(control.name)
            elif control.is_variable:
                variables[control.name] = value
            elif control.is_switch:
                # A variable may have turned it off, and the flag overrides that.
                flags[control.name] = None
                if self.now.is_given(purpose) and self.now.stated(purpose) == OFF:
                    dropped.append(control.negation)
            else:
                flags[control.name] = value
        return Fix(flags, tuple(dropped), variables)


def _layout_of(launch: Launch, engine: EngineName | None) -> Layout | None:
    facts = launch.facts
    whole = whole_context(launch, engine)
    if not (facts.slots and facts.slot_context and whole):
        return None
    return Layout(facts.slots, facts.slot_context, whole, bool(facts.shared_context))
