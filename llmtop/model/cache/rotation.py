"""Finds chats that take turns, where the server reuses none of them and only sizes can tell."""

from collections.abc import Sequence
from itertools import pairwise
from math import log

from llmtop.model.cache.conversation import message_between
from llmtop.model.cache.ladder import is_rung_of_repeats
from llmtop.model.cache.recent_requests import Placed

_MOST_CHATS = 8
# Two rounds could be one chat after another.
_LEAST_ROUNDS = 3
# The logarithm of the odds against prompts of random sizes falling into step like this.
_ENOUGH_ODDS = 10.0


def rotation_in(prompts: Sequence[Placed]) -> list[Sequence[Placed]]:
    """Returns the turns of each chat, if the last prompts are each a message longer than the one a round before.

    The chat of the last prompt comes last.
    """
    for chats in range(2, min(_MOST_CHATS, len(prompts) // _LEAST_ROUNDS) + 1):
        # Within a round, sizes fall back at least once. One chat's only grow.
        if all(one.prompt < later.prompt for one, later in pairwise(prompts[-chats - 1 :])):
            continue
        messages = _messages(prompts, chats)
        run = prompts[-len(messages) - chats :]
        if len(run) >= _LEAST_ROUNDS * chats and _is_beyond_chance([one.prompt for one in run], messages, chats):
            return [run[(len(run) + chat) % chats :: chats] for chat in range(chats)]
    return []


def _messages(prompts: Sequence[Placed], chats: int) -> list[int]:
    """Returns what each prompt adds to the one a round before, from the last back to one that adds no message."""
    messages = []
    for index in range(len(prompts) - 1, chats - 1, -1):
        message = message_between(prompts[index - chats].request, prompts[index].request)
        if message is None:
            break
        messages.append(message)
    return messages


def _is_beyond_chance(sizes: list[int], messages: list[int], chats: int) -> bool:
    if is_rung_of_repeats(sizes[-chats:], sizes[-2 * chats : -chats]):
        return False
    # A random size lands this closely after a given one about as often as the message goes into the range of sizes.
    spread = max(sizes) - min(sizes)
    return len(messages) * log(spread * len(messages) / sum(messages)) >= _ENOUGH_ODDS + len(messages) / 2
