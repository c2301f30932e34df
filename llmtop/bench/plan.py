"""What the user asked `llmtop bench` for, checked before anything is run."""

import math
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import NamedTuple

from llmtop.bench.filling import PLACEHOLDER, fill, fill_command, fill_script
from llmtop.bench.load import request_count
from llmtop.bench.prompts import Prompts
from llmtop.bench.public import Censor, command_line
from llmtop.comparison.sides import MAX_SIDES
from llmtop.errors import UserError
from llmtop.figures.trials import Point, grid
from llmtop.records import NamedSetup, Sweep
from llmtop.redaction import cannot_run
from llmtop.sources.spec import Endpoint
from llmtop.units import listed, plural, tokens_in_k

MAX_STREAMS = 512
MAX_DEPTH = 4 << 20
_MAX_POINTS = 64
# `--load` gets these besides the parameters.
LOAD_NAMES = ("url", "streams", "depth", "tokens")
_NUMBER = re.compile(r"(\d{1,9}(?:\.\d{1,3})?)([km]?)")
_FACTORS = {"": 1, "k": 1 << 10, "m": 1 << 20}


def parse_parameters(pairs: Sequence[Sequence[str]]) -> dict[str, list[str]]:
    parameters: dict[str, list[str]] = {}
    for name, text in pairs:
        if not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise UserError("-L takes a name and then its values, as in -L n 1,2,4")
        if name in parameters:
            raise UserError(f"-L {name} is given twice; list all its values once, with commas")
        values = [value.strip().replace("\\,", ",") for value in re.split(r"(?<!\\),", text)]
        if len(set(values)) < len(values):
            raise UserError(f"-L {name} has a value twice; every setup is repeated in any case")
        parameters[name] = values
    if (count := math.prod(map(len, parameters.values()))) > MAX_SIDES:
        raise UserError(f"that makes {count:,} setups, and bench takes {MAX_SIDES} at most")
    return parameters


def parse_numbers(flag: str, text: str, least: int, most: int, example: str) -> list[int]:
    """Returns them from the lowest up. A k is 1,024."""
    found = [_NUMBER.fullmatch(part.strip().lower()) for part in text.split(",")]
    numbers = [float(one[1]) * _FACTORS[one[2]] for one in found if one]
    if len(numbers) < len(found) or not all(number.is_integer() and least <= number <= most for number in numbers):
        raise UserError(f"{flag} takes whole numbers from {least} to {most:,}, as in {example}")
    return sorted(set(map(int, numbers)))


class Setup(NamedTuple):
    name: str
    values: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class Plan:
    parameters: Mapping[str, Sequence[str]]
    # The server's command, its address as the user typed it, or both.
    command: Sequence[str] = field(repr=False)
    endpoint: Endpoint | None
    api_key: str | None = field(repr=False)
    setup_script: str
    load_script: str
    model: str
    streams: Sequence[int]
    depths: Sequence[int]
    tokens: int
    prompts: Prompts = field(repr=False)
    max_time_s: float
    # The options that shape the load, as they were typed.
    options: Sequence[tuple[str, str]]

    @property
    def grid(self) -> list[Point]:
        return grid(self.streams, self.depths)

    @cached_property
    def _combinations(self) -> list[dict[str, str]]:
        return [dict(zip(self.parameters, values, strict=True)) for values in product(*self.parameters.values())]

    @cached_property
    def censor(self) -> Censor:
        commands = [fill_command(self.command, values) for values in self._combinations]
        scripts = (self.setup_script, self.load_script)
        filled = [fill_script(script, values) for values in self._combinations for script in scripts]
        keys = [["--api-key", self.api_key]] if self.api_key else []
        return Censor([*commands, *keys], filled, self._combinations[0])

    @cached_property
    def _public_values(self) -> dict[str, list[str]]:
        return {name: self.censor.names(values) for name, values in self.parameters.items()}

    @cached_property
    def setups(self) -> list[Setup]:
        """A word that speaks for itself, such as a build's, stands alone. A number needs its parameter's name."""

        def words(name: str, values: Sequence[str]) -> list[str]:
            speak = len(self.parameters) == 1 and all(re.match(r"-*[A-Za-z].{3}", value) for value in values)
            return [value if speak else f"{name}={value or 'none'}" for value in values]

        names = [" ".join(parts) for parts in product(*(words(*pair) for pair in self._public_values.items()))]
        return [
            Setup(f"{name} ({number})" if names.count(name) > 1 else name, values)
            for number, (name, values) in enumerate(zip(names, self._combinations, strict=True), 1)
        ]

    def model_for(self, setup: Setup) -> str:
        return fill(self.model, setup.values)

    def _public_command(self) -> Iterator[str]:
        yield from ("llmtop", "bench")
        for name, values in self._public_values.items():
            yield from ("-L", name, ",".join(value.replace(",", "\\,") for value in values))
        for flag, value in self.options:
            yield from (flag, self.censor.script(value) if flag in ("--setup", "--load") else self.censor.word(value))
        if self.endpoint:
            yield "URL"
        if self.command:
            yield from ("--", *map(self.censor.word, self.command))

    def _workload(self) -> str:
        if self.load_script:
            return "that of the --load command"
        counts = sorted({request_count(point, self.prompts) for point in self.grid})
        requests = plural(counts[0], "request") if len(counts) == 1 else f"{counts[0]} to {counts[-1]} requests"
        depths = [tokens_in_k(depth) for depth in self.depths if depth]
        padded = f", {'bare and ' if 0 in self.depths else ''}padded to {listed(depths)} tokens" if depths else ""
        at_once = "one at a time" if list(self.streams) == [1] else f"{listed(list(map(str, self.streams)))} at a time"
        return f"{self.prompts.description}{padded}, uncached; {requests} of {plural(self.tokens, 'token')}, {at_once}"

    def record(self, time: float, processor: str) -> Sweep:
        hidden = self.censor.without_secrets
        return Sweep(
            time=time,
            setups=tuple(
                NamedSetup(one.name, tuple((name, hidden(value)) for name, value in one.values.items()))
                for one in self.setups
            ),
            streams=tuple(self.streams),
            depths=tuple(self.depths),
            command=command_line(self._public_command()),
            workload=self._workload(),
            starts_servers=bool(self.command),
            has_load_command=bool(self.load_script),
            processor=processor,
        )

    def _placeholders(self) -> set[str]:
        return set(PLACEHOLDER.findall("\n".join([*self.command, self.setup_script, self.load_script, self.model])))

    @property
    def unused_parameters(self) -> list[str]:
        return [name for name in self.parameters if name not in self._placeholders()]

    def _check_load(self) -> None:
        used = PLACEHOLDER.findall(self.load_script)
        given = dict(self.options)
        if "--prompts" in given:
            raise UserError("--prompts is for llmtop's own load, which --load takes the place of")
        for name in LOAD_NAMES:
            if name in self.parameters:
                raise UserError(f"-L {name}: with --load, llmtop fills {{{name}}} itself; choose another name")
            if f"--{name}" in given and name not in used:
                raise UserError(f"--{name} does nothing, since the --load command has no {{{name}}}")

    def check(self) -> None:
        if len(self.grid) > _MAX_POINTS:
            raise UserError(
                f"--streams and --depth make {len(self.grid):,} points, and bench takes {_MAX_POINTS} at most"
            )
        if self.load_script:
            self._check_load()
        unfilled = set(PLACEHOLDER.findall(" ".join(self.command))) | (self._placeholders() - set(LOAD_NAMES))
        unfilled -= self.parameters.keys()
        if unfilled and self.unused_parameters:
            raise UserError(f"nothing has {{{self.unused_parameters[0]}}}, and no -L fills {{{min(unfilled)}}}")
        if bare := [name for name in sorted(unfilled) if f"{{{name}}}" in self.command]:
            raise UserError(f"no -L fills {{{bare[0]}}}; give its values, as in -L {bare[0]} 1,2,4")
        if self.command:
            self._check_programs()

    def _check_programs(self) -> None:
        """Refuses a command that no setup can run. If only some cannot, each of those is a row."""
        programs = [next(iter(fill_command(self.command, one.values)), "") for one in self.setups]
        if not any(map(shutil.which, programs)):
            raise UserError(cannot_run(programs[0]))
