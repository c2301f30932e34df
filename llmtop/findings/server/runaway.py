"""Tells a reply that never ends from a context that is too small. More context would only make it run for longer."""

from itertools import dropwhile, islice
from statistics import median_high
from typing import NamedTuple

from llmtop.findings.finding import Evidence, Verdict
from llmtop.findings.wording import with_sentence
from llmtop.model.launches.launch import Launch
from llmtop.model.server import Server
from llmtop_parsers.engines import runs_llama_server_itself

# The reply, and not its prompt, filled this much of the context. A shorter one may be an ordinary answer.
_REPLY_SHARE = 0.5
_LEAST_TOKENS = 2000
# A sound answer can be several times the usual one, and a long answer can follow short ones.
_TIMES_USUAL = 10
_TIMES_LONGEST = 2
# How far back to look for the reply that was cut, and for those to hold it against.
_RECENT_REQUESTS = 200
_EARLIER_REPLIES = 30


class CutReply(NamedTuple):
    tokens: int
    # Of the replies before it that ended by themselves.
    earlier_lengths: list[int]

    @property
    def ran_away(self) -> bool:
        lengths = self.earlier_lengths
        return bool(lengths) and self.tokens >= _TIMES_USUAL * median_high(lengths)


def reply_that_filled_context(server: Server, launch: Launch) -> CutReply | None:
    """Returns the last reply to reach the limit, if it took most of the context, and far more than any before it."""
    recent = islice(reversed(server.requests), _RECENT_REQUESTS)
    replies = (one for one in recent if one.launch == launch.number and one.generated)
    from_cut = dropwhile(lambda one: not one.truncated, replies)
    cut = next(from_cut, None)
    tokens = (cut and cut.generated) or 0
    if cut is None or tokens < max(_LEAST_TOKENS, _REPLY_SHARE * (cut.context or 0)):
        return None
    lengths = [one.generated or 0 for one in islice(from_cut, _EARLIER_REPLIES) if not one.truncated]
    return CutReply(tokens, lengths) if tokens >= _TIMES_LONGEST * max(lengths, default=0) else None


def _what_to_cap(server: Server) -> str:
    limit = "max_tokens, or -n on the server" if runs_llama_server_itself(server.engine) else "max_tokens"
    return f"the replies ({limit}), and check the chat template and the sampling."


def on_runaway(verdict: Verdict, reply: CutReply, server: Server) -> Verdict:
    usual = median_high(reply.earlier_lengths)
    point = f"A reply ran on for {reply.tokens:,} tokens, against a usual {usual:,}."
    step = f"It may repeat itself. Cap {_what_to_cap(server)}"
    evidence: Evidence = {"reply_tokens": reply.tokens, "usual_reply_tokens": usual}
    verdict = with_sentence(verdict, f"{point} More context would only let it run for longer.")
    return verdict._replace(next_step=step, headline=point, evidence=verdict.evidence | evidence, other_step=None)


def with_doubt_of_runaway(verdict: Verdict, reply: CutReply, server: Server) -> Verdict:
    """Gives both steps, where the replies before it cannot tell a long answer from one that never ends."""
    evidence: Evidence = {"reply_tokens": reply.tokens}
    verdict = with_sentence(verdict, f"The reply itself took {reply.tokens:,} tokens.")
    cap = f"If that reply repeats itself, cap {_what_to_cap(server)}"
    step = f"{cap} If it is sound: {verdict.next_step}"
    return verdict._replace(next_step=step, other_step=cap, evidence=verdict.evidence | evidence)
