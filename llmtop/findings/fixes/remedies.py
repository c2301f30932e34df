"""The table of remedies: how each is worked out, and how to tell that a launch has more of it than another."""

from collections.abc import Callable
from typing import NamedTuple

from llmtop.findings.finding import Change, RemedyName, Wish
from llmtop.findings.fixes import cache_sizing, proposals
from llmtop.findings.fixes.configuration import Configuration
from llmtop.findings.fixes.plan import CACHE_TYPES, Answer, Plan
from llmtop.model.launches.setup import DEFAULT
from llmtop_parsers.controls import Purpose
from llmtop_parsers.flags import whole_number

_CONTEXT: tuple[Purpose, ...] = ("whole context", "request context", "context cap", "shared context")


class Remedy(NamedTuple):
    propose: Callable[[Plan, Wish], Answer]
    # The settings by which a user may have applied it.
    purposes: tuple[Purpose, ...]
    # A number that it raises, or with a `sign` of -1 lowers. Where that is unknown, any change of theirs counts.
    amount: Callable[[Configuration], int | None] = lambda _: None
    sign: int = 1
    # What `amount` is called, for a log that does not give the flags.
    amount_name: str = ""
    changes: tuple[Change, ...] = ()

    def applied_since(self, earlier: Configuration, now: Configuration) -> list[str]:
        """Returns the changes by which a launch has more of this remedy than an earlier one."""
        before = self.amount(earlier)
        after = self.amount(now)
        changes = now.changes_since(earlier, self.purposes)
        if before is None or after is None:
            return changes
        if (after - before) * self.sign < 0:
            return []
        if after == before:
            return changes
        return changes or [f"{self.amount_name or self.purposes[0]} {before or DEFAULT} → {after or DEFAULT}"]


def _number(purpose: Purpose) -> Callable[[Configuration], int | None]:
    return lambda now: now.number(purpose)


def _context(now: Configuration) -> int | None:
    return now.facts.slot_context or now.number("request context")


def _slots(now: Configuration) -> int | None:
    return now.facts.slots or now.number("slots")


def _draft_length(now: Configuration) -> int | None:
    stated = (whole_number(now.stated(purpose)) for purpose in proposals.DRAFT_LENGTHS[1:])
    return next(filter(None, stated), now.facts.draft_length or now.number("draft length"))


REMEDIES: dict[RemedyName, Remedy] = {
    "more context": Remedy(cache_sizing.more_context, _CONTEXT, _context, 1, "context per slot", ("more context",)),
    "less context": Remedy(cache_sizing.less_context, _CONTEXT, _context, -1, "context per slot", ("less context",)),
    "larger cache": Remedy(cache_sizing.larger_cache, _CONTEXT, _context, 1, "context", ("more context",)),
    "more slots": Remedy(cache_sizing.more_slots, ("slots",), _slots, changes=("more streams", "more context")),
    "smaller cache": Remedy(cache_sizing.smaller_cache, CACHE_TYPES, changes=("less context",)),
    "common cache types": Remedy(proposals.common_cache_types, CACHE_TYPES),
    "more prompt cache": Remedy(
        proposals.more_prompt_cache, ("prompt cache",), _number("prompt cache"), changes=("more prompt cache",)
    ),
    "no prompt cache": Remedy(
        proposals.no_prompt_cache, ("prompt cache",), _number("prompt cache"), -1, changes=("less prompt cache",)
    ),
    "cache lookups": Remedy(proposals.cache_lookups, ("slot similarity",), changes=("more prompt cache",)),
    "prompt reuse": Remedy(proposals.prompt_reuse, ("prompt reuse", "no prompt reuse")),
    "whole window": Remedy(proposals.whole_window, ("whole window",)),
    "closer checkpoints": Remedy(proposals.closer_checkpoints, ("checkpoints", "checkpoint spacing", "batch")),
    "smaller batches": Remedy(proposals.smaller_batches, ("batch",), _number("batch"), -1),
    "fewer threads": Remedy(proposals.fewer_threads, ("threads", "batch threads"), _number("threads"), -1),
    "shorter drafts": Remedy(
        proposals.shorter_drafts, proposals.DRAFT_LENGTHS, _draft_length, -1, changes=("shorter drafts",)
    ),
    "no drafts": Remedy(proposals.no_drafts, ("drafter", "draft model"), changes=("shorter drafts",)),
    "fitted layers": Remedy(proposals.fitted_layers, ("gpu layers",), changes=("more on the GPU", "less context")),
    "locked memory": Remedy(proposals.locked_memory, ("locked memory",)),
    "CUDA graphs": Remedy(proposals.cuda_graphs, ("no CUDA graphs",)),
    "staying loaded": Remedy(proposals.staying_loaded, ("sleep", "keep alive")),
}
