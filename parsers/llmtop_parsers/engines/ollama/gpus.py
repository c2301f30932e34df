"""The GPUs that Ollama lists as it starts, and those that it drops."""

import re

from llmtop_parsers import events as ev
from llmtop_parsers.engines.ollama.lines import MESSAGE, SAMPLE, TIME
from llmtop_parsers.rules import Rewrite, Rule, number

_HEAD = f"time={TIME}{MESSAGE}"
_NAME = r"[\w\s().,+/-]{1,120}"
_FIELD = re.compile(r'(\w+)=(?:"([^"]*)"|(\S*))')
_SIZE = re.compile(r"(\d{1,9}(?:\.\d{1,9})?) ([MG])iB")


def _fields(text: str) -> dict[str, str]:
    return {key: quoted or bare for key, quoted, bare in _FIELD.findall(text)}


def _name(fields: dict[str, str]) -> str | None:
    """Returns the card's name. Older versions give it as `name`, where newer ones have a label such as CUDA0."""
    given = (fields.get(key, "") for key in ("description", "gfx_target", "device", "name"))
    return next((name for name in given if re.fullmatch(_NAME, name, re.ASCII)), None)


def _compute(text: str) -> list[str]:
    fields = _fields(text)
    if fields.get("library", "cpu") == "cpu":
        return ["Ollama found no GPU"]
    if (name := _name(fields)) is None:
        return ["Ollama found a GPU"]
    kind = "an integrated" if fields.get("type") == "iGPU" else "a"
    size = _SIZE.fullmatch(fields.get("available", ""))
    free = f" with {round(number(size[1]) * (1024 if size[2] == 'G' else 1))} MiB free" if size else ""
    return ["Ollama found a GPU", f"Ollama can use {kind} GPU{free}: {name}"]


def _dropped(what: str, text: str) -> list[str]:
    why = "integrated" if "integrated" in what else "unsupported"
    return [f"Ollama dropped an {why} GPU: {_name(_fields(text)) or 'GPU'}"]


def _usable(integrated: str | None, free_mib: str | None, name: str) -> ev.Event:
    return ev.GpuFound(name, int(free_mib) if free_mib else None, is_integrated=bool(integrated))


# These read what the rewrites give.
RULES = (
    Rule("Ollama found (a|no) GPU", lambda found: ev.Facts(has_gpu=found == "a"), "Ollama found no GPU"),
    Rule(
        f"Ollama can use (?:a|an (integrated)) GPU(?: with<n> MiB free)?: ({_NAME})",
        _usable,
        "Ollama can use a GPU with 23552 MiB free: NVIDIA GeForce RTX 4090",
    ),
    Rule(
        f"Ollama dropped an (integrated|unsupported) GPU: ({_NAME})",
        lambda why, name: ev.GpuFound(name, is_integrated=why == "integrated", is_dropped=True),
        "Ollama dropped an integrated GPU: AMD Radeon 890M Graphics",
    ),
)
REWRITES = (
    Rewrite(
        _HEAD + r'"inference compute" (id=.{1,1000})',
        _compute,
        SAMPLE + 'types.go:60 msg="inference compute" id=cpu library=cpu compute=""',
    ),
    Rewrite(
        _HEAD + r'"(dropping integrated GPU|dropping ROCm device|skipping CUDA device)[^"]{0,200}"(.{0,1000})',
        _dropped,
        SAMPLE + 'runner.go:405 msg="dropping integrated GPU; to enable, set OLLAMA_IGPU_ENABLE=1" description="890M"',
    ),
)
