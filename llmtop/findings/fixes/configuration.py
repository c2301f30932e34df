"""How a launch is set up, in the terms of its engine's table of controls."""

from llmtop.model.launches.setup import DEFAULT, Setup, differing_flags
from llmtop_parsers.builds import Builds
from llmtop_parsers.controls import Control, Purpose
from llmtop_parsers.engines import ENGINES, LLAMA_CPP, runs_llama_server_itself
from llmtop_parsers.events import EngineName
from llmtop_parsers.flags import OFF, whole_number


class Configuration:
    def __init__(self, setup: Setup, engine: EngineName | None) -> None:
        self.setup = setup
        self.facts = setup.facts
        self.is_llama_cpp = runs_llama_server_itself(engine)
        self.engine = ENGINES[engine if engine and not self.is_llama_cpp else LLAMA_CPP]

    @property
    def knows_command(self) -> bool:
        return self.setup.given_flags is not None

    def control(self, purpose: Purpose) -> Control | None:
        """Returns the flag for a purpose, if this build surely has it."""
        controls = self.engine.controls.get(purpose, ())
        if len(controls) == 1 and controls[0].setting in self.setup.settings:
            return controls[0]
        builds = self.facts.builds or Builds()
        return next((control for control in controls if control.builds.covers(builds)), None)

    def surely_lacks(self, purpose: Purpose) -> bool:
        """Whether this build is older than any that is known to have a flag for it."""
        last = (self.facts.builds or Builds()).last
        return all(last < control.builds.first for control in self.engine.controls.get(purpose, ()))

    def stated(self, purpose: Purpose) -> str | None:
        """Returns the value that its command or its log gives."""
        values = (self.setup.settings.get(control.setting) for control in self.engine.controls.get(purpose, ()))
        return next(filter(None, values), None)

    def value(self, purpose: Purpose) -> str | None:
        """Returns the value in force. A default counts only where the flag is known to have been left out."""
        control = self.control(purpose)
        return self.stated(purpose) or (control.default if control and self.knows_command else None)

    def number(self, purpose: Purpose) -> int | None:
        return whole_number(self.value(purpose))

    def is_given(self, purpose: Purpose) -> bool:
        given = self.setup.given_flags or ()
        return any(control.setting in given for control in self.engine.controls.get(purpose, ()))

    def can_set(self, purpose: Purpose) -> bool:
        """Whether this build has the flag, and what that needs is known to be on."""
        control = self.control(purpose)
        return control is not None and (control.needs is None or self.value(control.needs) not in (None, OFF))

    def changes_since(self, earlier: "Configuration", purposes: tuple[Purpose, ...]) -> list[str]:
        """Returns the changes to these settings in words, as in `--cache-ram 0 → 1024` or `adding --swa-full`."""
        differing = differing_flags([earlier.setup, self.setup])
        changes = []
        for purpose in purposes:
            own = self.control(purpose)
            controls = (own,) if own else self.engine.controls.get(purpose, ())
            control = next((one for one in controls if one.setting in differing), None)
            # A log also states the settings that only follow another.
            is_derived = self.knows_command and not (self.is_given(purpose) or earlier.is_given(purpose))
            if control and not is_derived:
                changes.append(_change_in_words(control, *differing[control.setting]))
        return list(dict.fromkeys(changes))


def _change_in_words(control: Control, before: str | None, after: str | None) -> str:
    if control.is_switch and before == OFF and control.default != OFF:
        return f"dropping {control.negation}"
    if after == DEFAULT:
        return f"dropping {control.name}"
    if before == DEFAULT:
        return f"adding {control.name}" if control.is_switch else f"setting {control.name} {after}"
    return f"{control.name} {before} → {after}"
