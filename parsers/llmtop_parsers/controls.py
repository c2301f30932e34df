"""The settings that a fix may change. Each engine has a table of them, by what they do."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from llmtop_parsers.builds import Builds

Purpose = Literal[
    # Tokens of context: for each request, or for all slots together. An engine has one of the two.
    "request context",
    "whole context",
    # The slots draw on the whole context as they need, and a cap limits what one may take.
    "shared context",
    "context cap",
    "slots",
    "key cache type",
    "value cache type",
    "flash attention",
    # MiB of RAM for conversations that have lost their slot.
    "prompt cache",
    # How much of a prompt a slot must hold to be picked for it.
    "slot similarity",
    "no prompt reuse",
    "prompt reuse",
    "checkpoints",
    "checkpoint spacing",
    "whole window",
    "batch",
    "threads",
    "batch threads",
    "gpu layers",
    "automatic placement",
    "locked memory",
    "no CUDA graphs",
    "sleep",
    "keep alive",
    "draft length",
    "least draft length",
    "ngram-mod length",
    "least ngram-mod length",
    "ngram-simple length",
    "ngram-map-k length",
    "ngram-map-k4v length",
    "drafter",
    "draft model",
    # These change only what can be seen of a server.
    "metrics",
    "slots route",
    "log file",
    "log detail",
    "log prefix",
    "log times",
]


class Control(NamedTuple):
    """One flag or variable, as some builds know it."""

    name: str
    # Its value when it is left out. None where that is worked out at the load, or differs between builds.
    default: str | None = None
    builds: Builds = Builds()
    is_switch: bool = False
    # Its name among a launch's settings, where that is another.
    stored_as: str = ""
    # Another setting that must not be off.
    needs: Purpose | None = None
    # The value that turns it on, where that takes a word.
    on: str | None = None

    @property
    def setting(self) -> str:
        return self.stored_as or self.name

    @property
    def negation(self) -> str:
        return "--no-" + self.name.removeprefix("--")

    @property
    def is_variable(self) -> bool:
        return not self.name.startswith("-")


# A purpose has several controls where its flag was renamed.
Controls = Mapping[Purpose, tuple[Control, ...]]
