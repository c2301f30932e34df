"""Tells a reply that never ends from a context that is too small. More context would only make it run for longer."""

from itertools import dropwhile, islice
from statistics import median_high

from llmtop.findings.finding import Evidence, Verdict
from llmtop.findings.wording import with_sentence
from llmtop.model.launches.launch import Launch
from llmtop.model.server import Server

# The reply, and not its prompt, filled this much of the context.
_REPLY_SHARE = 0.5
# A sound answer can be several times the usual one, and a long answer can follow short ones.
_TIMES_USUAL = 10
_TIMES_LONGEST = 2
_LEAST_TOKENS = 3000
# How far back to look for the reply that was cut, and for those to hold it against.
_RECENT_REQUESTS = 200
_EARLIER_REPLIES = 30
# These run llama-server with the user's own flags.
_HAVE_PREDICT_FLAG = (None, "llama.cpp", "llama-swap")


def with_runaway_reply(verdict: Verdict, server: Server, launch: Launch) -> Verdict | None:
    """Returns the verdict on an overflow as one on a runaway reply, if the last reply to reach the limit was one."""
    recent = islice(reversed(server.requests), _RECENT_REQUESTS)
    replies = (one for one in recent if one.launch == launch.number and one.generated)
    from_cut = dropwhile(lambda one: not one.truncated, replies)
    cut = next(from_cut, None)
    tokens = (cut and cut.generated) or 0
    if cut is None or tokens < max(_LEAST_TOKENS, _REPLY_SHARE * (cut.context or 0)):
        return None
    lengths = [one.generated or 0 for one in islice(from_cut, _EARLIER_REPLIES) if not one.truncated]
    if not lengths or tokens < max(_TIMES_USUAL * (usual := median_high(lengths)), _TIMES_LONGEST * max(lengths)):
        return None
    point = f"A reply ran on for {tokens:,} tokens, against a usual {usual:,}."
    limit = "max_tokens, or -n on the server" if server.engine in _HAVE_PREDICT_FLAG else "max_tokens"
    step = f"Cap the replies ({limit}), and see if that one repeats itself: check the chat template and the sampling."
    evidence: Evidence = {"reply_tokens": tokens, "usual_reply_tokens": usual}
    verdict = with_sentence(verdict, f"{point} More context would only let it run for longer.")
    return verdict._replace(next_step=step, headline=point, evidence=verdict.evidence | evidence, other_step=None)
