"""The prompts of a benchmark: llmtop's own, or the user's from a file."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import webencodings

from llmtop.errors import UserError
from llmtop.units import plural

# The messages of a chat, each with its `role` and `content`.
Prompt = Sequence[dict[str, str]]

# Code and prose take turns, since a drafter does better on code. Each asks for more than a reply has room for.
_BUILT_IN = (
    "Write a Python class for an LRU cache with a time limit on each entry, and tests for it.",
    "Tell a long story about a lighthouse keeper who finds a radio that plays tomorrow's news.",
    "Write a C program that reads a CSV file with quoted fields and prints each column's mean.",
    "Explain in detail why the sky is blue at noon and red at dusk, for a curious teenager.",
    "Write a React component in TypeScript for a searchable, sortable table of invoices.",
    "Write an essay on whether small towns should ban cars from their centres. Argue both sides.",
    "Design SQL tables for a lending library, with queries for late loans and popular authors.",
    "Plan a week of travel through Portugal by train, day by day, with what to eat and see.",
    "Write a Rust program that counts the words of many files on several threads.",
    "Write a letter from a retired beekeeper to her grandson, on what the bees taught her.",
    "Write a Bash script that backs up a folder each night and keeps the last seven copies.",
    "Describe how the printing press changed trade, faith and science in Europe.",
    "Write a Go HTTP server for short links, with a rate limit and a graceful shutdown.",
    "Write a dialogue in which a chef and a chemist disagree about why bread goes stale.",
    "Write a Java parser for arithmetic with brackets, and explain its error handling.",
    "Compare renting a home with buying one, for a nurse who may move in five years.",
)
_BUILT_IN_AT_ONE_STREAM = 8
# Every launch must get the same ones, so more would make a round too long.
_MAX_USED = 32
_MAX_FILE_BYTES = 64 << 20
_TEXT_KEYS = ("prompt", "text", "content")


class Prompts(NamedTuple):
    prompts: Sequence[Prompt]
    # How many of them each launch gets at least.
    least_sent: int
    description: str


def _from_user(text: str) -> Prompt:
    return [{"role": "user", "content": text}]


BUILT_IN = Prompts(list(map(_from_user, _BUILT_IN)), _BUILT_IN_AT_ONE_STREAM, "llmtop's prompts of code and prose")
# A padded prompt takes longer to read than its reply does, so one of code and one of prose must do. Every depth gets
# the same two, or a change of text would pass for an effect of depth.
BUILT_IN_FOR_DEPTHS = BUILT_IN._replace(least_sent=2)


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("role"), str) and isinstance(value.get("content"), str)


def _prompt_in(value: Any) -> Prompt | None:
    if isinstance(value, dict):
        value = next((value[key] for key in ("messages", *_TEXT_KEYS) if key in value), None)
    if isinstance(value, list) and value and all(map(_is_message, value)):
        return [{"role": message["role"], "content": message["content"]} for message in value]
    return _from_user(value) if isinstance(value, str) and value.strip() else None


def _json_in(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _parse(text: str, *, is_named_json: bool) -> list[Prompt]:
    """An error names the place and never the text, which is a prompt."""
    lines = [(f"line {number}", line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    whole = _json_in(text)
    if isinstance(whole, list | dict):
        items = [whole] if _prompt_in(whole) or isinstance(whole, dict) else whole
        values = [(f"item {number}", item) for number, item in enumerate(items, 1)]
    elif lines and lines[0][1] in ("[", "{"):
        raise ValueError("it begins as one JSON document, and is not valid JSON")
    elif is_named_json or any(isinstance(_json_in(line), dict) for _, line in lines):
        values = [(place, _json_in(line)) for place, line in lines]
    else:
        return [_from_user(line) for _, line in lines]
    prompts = []
    for place, value in values:
        if (prompt := _prompt_in(value)) is None:
            raise ValueError(f'{place} must be JSON: a string, {{"prompt": TEXT}} or {{"messages": [...]}} with text')
        prompts.append(prompt)
    return prompts


def read_prompts(path: Path) -> Prompts:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
        if len(data) > _MAX_FILE_BYTES:
            raise ValueError(f"it is over {_MAX_FILE_BYTES >> 20} MiB, and only {_MAX_USED} prompts are used")
        text = webencodings.decode(data, "utf-8", errors="strict")[0].replace("\r\n", "\n").replace("\r", "\n")
        prompts = _parse(text, is_named_json=path.suffix.lower() in (".jsonl", ".ndjson", ".json"))
    except OSError as error:
        raise UserError(f"--prompts {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UserError(f"--prompts {path}: it is not UTF-8 text; save it as that") from None
    except ValueError as error:
        raise UserError(f"--prompts {path}: {error}") from None
    if not prompts:
        raise UserError(f"--prompts {path}: it holds no prompt")
    count = min(len(prompts), _MAX_USED)
    used = [prompts[index * len(prompts) // count] for index in range(count)]
    share = f"{count} of " if count < len(prompts) else ""
    return Prompts(used, count, f"{share}{plural(len(prompts), 'custom prompt')}")
