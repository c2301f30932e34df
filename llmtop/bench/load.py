"""The built-in load: the same requests for every setup, at each point of the grid."""

import asyncio
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from llmtop.bench.client import ChatClient, RequestError
from llmtop.bench.padding import padding
from llmtop.bench.prompts import BUILT_IN, Prompt, Prompts
from llmtop.figures.trials import Point
from llmtop.records import Exchange

Body = Mapping[str, object]

_WARM_UP_TOKENS = 32
# The padding is tried at this length, which fits any context, and then at one that gives up to this many tokens.
_FIRST_SAMPLE_CHARACTERS = 200
_MAX_SAMPLE_TOKENS = 4096
_USUAL_TOKENS_A_CHARACTER = 0.3
# A prompt that arrives with less than this share of its depth was cut, as Ollama does without a word.
_LEAST_ARRIVED = 0.8
_AFTER_PADDING = "\n\nThose were some unrelated notes. Now the task.\n\n"


class TokenScale(NamedTuple):
    """How many tokens a model makes of a prompt: those of its chat template, and so many for each character."""

    fixed: float
    each: float

    def characters_for(self, tokens: float) -> int:
        return max(0, round((tokens - self.fixed) / self.each))


def _characters(prompt: Prompt) -> int:
    return sum(len(message["content"]) for message in prompt)


def _after(start: str, prompt: Prompt) -> Prompt:
    first, *rest = prompt
    return [first | {"content": start + first["content"]}, *rest]


def request_count(point: Point, prompts: Prompts) -> int:
    """Returns how many requests a launch gets at a point. Every stream gets as many, so that none ends alone."""
    return point.streams * math.ceil(prompts.least_sent / point.streams)


class Load:
    """One trial's requests. Trials with the same `seed` send the same ones, unless `salt` sets their openings apart."""

    def __init__(self, client: ChatClient, options: Body, seed: int, salt: str) -> None:
        self._client = client
        self._options = options
        self._seed = seed
        self._salt = salt

    def _body(self, prompt: Prompt, tokens: int, name: str) -> Body:
        # No cache can serve a prompt that opens with a number of its own.
        opening = f"{random.Random(f'{self._salt} {self._seed} {name}').randrange(10**5, 10**6)}. "
        seed = random.Random(f"{self._seed} {name}").randrange(1 << 31)
        return {**self._options, "messages": _after(opening, prompt), "max_tokens": tokens, "seed": seed}

    async def send(self, bodies: Sequence[Body], streams: int) -> list[Exchange]:
        """Each stream sends its next request as its last one ends. The first failure ends them all."""
        exchanges = []

        async def stream(own: Sequence[Body]) -> None:
            for body in own:
                exchanges.append(await self._client.ask(body))

        try:
            async with asyncio.TaskGroup() as tasks:
                for index in range(streams):
                    tasks.create_task(stream(bodies[index::streams]))
        except* RequestError as errors:
            raise errors.exceptions[0] from None
        return exchanges

    async def warm_up(self, streams: int) -> None:
        prompts = BUILT_IN.prompts
        bodies = [self._body(prompts[n % len(prompts)], _WARM_UP_TOKENS, f"warm-up {n}") for n in range(streams)]
        await self.send(bodies, streams)

    async def measure_scale(self, depth: int) -> TokenScale:
        """Has the server count some padding, since only it knows its tokenizer. No sample is as deep as `depth`."""

        async def tokens_in(characters: int) -> int | None:
            sample = [{"role": "user", "content": padding(characters, "sample")}]
            return (await self._client.ask(self._body(sample, 1, f"sample {characters}"))).prompt_tokens

        fixed = await tokens_in(0)
        if not fixed:
            return TokenScale(0, _USUAL_TOKENS_A_CHARACTER)

        async def scale_at(characters: int) -> TokenScale:
            added = (await tokens_in(characters) or 0) - fixed
            return TokenScale(fixed, added / characters if added > 0 else _USUAL_TOKENS_A_CHARACTER)

        rough = await scale_at(_FIRST_SAMPLE_CHARACTERS)
        characters = rough.characters_for(_LEAST_ARRIVED * min(depth, _MAX_SAMPLE_TOKENS))
        return await scale_at(characters) if characters > _FIRST_SAMPLE_CHARACTERS else rough

    def bodies(self, point: Point, prompts: Prompts, tokens: int, scale: TokenScale | None) -> Iterator[Body]:
        for index in range(request_count(point, prompts)):
            prompt = prompts.prompts[index % len(prompts.prompts)]
            name = f"{point} {index}"
            room = scale.characters_for(point.depth) - _characters(prompt) - len(_AFTER_PADDING) if scale else 0
            yield self._body(_after(padding(room, name) + _AFTER_PADDING, prompt) if room > 0 else prompt, tokens, name)


def check_depth(exchanges: Sequence[Exchange], depth: int) -> None:
    least = min((one.prompt_tokens for one in exchanges if one.prompt_tokens), default=depth)
    if least < _LEAST_ARRIVED * depth:
        raise RequestError(f"the server cut a prompt down to {least:,} tokens")
