"""The rule on a conversation that is about to fill its context."""

from llmtop.findings.context import ServerContext
from llmtop.findings.finding import Evidence, Finding, Verdict, Wish
from llmtop.findings.wording import Tense, Words, tensed
from llmtop.model.cache.conversation import Conversation
from llmtop.model.launches.launch import Launch
from llmtop.units import plural


def context_filling(context: ServerContext) -> Verdict | None:
    server = context.server
    launch = server.launch
    conversation = launch.conversations.filling
    limit = launch.loaded.facts.slot_context
    if conversation is None or not limit:
        return None
    overflows = server.incidents.series.get("context")
    if overflows and overflows.launch == launch.number:
        return None
    return _will_fill(conversation, limit)


def unless_overtaken(finding: Finding, context: ServerContext, launch: Launch) -> Finding | None:
    """Withdraws the note once the client has trimmed or moved on, or the context has overflowed."""
    return finding if launch.conversations.filling else None


def _will_fill(conversation: Conversation, limit: int) -> Verdict:
    held = conversation.context
    growth = conversation.growth
    left = conversation.turns_left(limit) or 0
    room = f"room for ~{plural(left, 'more turn')}" if left else "no room for another turn"

    def words(tense: Tense) -> Words:
        point = f"A conversation {tense('has', 'had')} {room} in its context."
        sizes = f"{tense('holds', 'held')} {held:,} of {limit:,} tokens, and {tense('grows', 'grew')} by ~{growth:,}"
        return Words(f"{point} It {sizes} a turn.")

    evidence: Evidence = {"context_tokens": held, "slot_context": limit, "growth_tokens": growth, "turns_left": left}
    verdict = tensed("context_filling", "info", words, "Have the client compact its history sooner.", evidence)
    wish = Wish("more context", need=held, growth=growth)
    return verdict._replace(wishes=(wish,), other_step=verdict.next_step)
