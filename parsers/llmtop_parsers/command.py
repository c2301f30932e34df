"""What a server's command line and environment say about it."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from llmtop_compat import keep_old_names
from llmtop_parsers.events import EngineName, LaunchSettings

DEFAULT_PORTS: dict[EngineName, tuple[int, ...]] = {
    "llama.cpp": (8080, 9931),
    "vllm": (8000,),
    "sglang": (30000,),
    "ollama": (11434,),
    "llama-swap": (8080,),
}
_LLAMA_SERVER = re.compile(r"(?:ik_)?llama[-_]server(?:[-_.][\w.-]+)?")
_OTHER_NAMES = re.compile(r"[Pp]ython.*|pt_main_thread|vllm|sglang|ollama(?:\.exe)?|llama-swap.*")
_PYTHON = r"(?:\S*[Pp]ython\S* (?:-[uOBE]+ )*)?"
_COMMANDS: dict[EngineName, re.Pattern[str]] = {
    "vllm": re.compile(_PYTHON + r"(?:(?:\S*/)?vllm serve|-m vllm\.entrypoints\.\S*(?:api_server|main serve))\b"),
    "sglang": re.compile(_PYTHON + r"(?:(?:\S*/)?sglang serve|-m sglang\.launch_server)\b"),
    "ollama": re.compile(r".*ollama(?:\.exe)? (?:serve|start)$"),
}
_PORT = ("--port",)
_SLEEP = ("--sleep-idle-seconds",)
_DRAFT_LENGTH = ("--spec-draft-n-max", "--draft-max", "--draft-n", "--draft")
_ADDRESS = re.compile(r"(?:http://)?\[?(.*?)\]?:(\d{1,5})/?")
_NUMBER = re.compile(r"-?\d{1,9}")


class CommandLine(NamedTuple):
    engine: EngineName
    host: str | None
    port: int | None
    api_prefix: str
    https: bool
    api_key: str | None
    api_key_file: str | None
    log_file: str | None
    logs_to_stdout: bool
    sleeps: bool
    draft_length: int | None
    settings: LaunchSettings = ()


def may_be_server(process_name: str) -> bool:
    """Most processes are ruled out without reading their command lines."""
    return bool(_LLAMA_SERVER.fullmatch(process_name) or _OTHER_NAMES.fullmatch(process_name))


def engine_of_command(process_name: str, args: Sequence[str]) -> EngineName | None:
    if _LLAMA_SERVER.fullmatch(process_name):
        return "llama.cpp"
    if process_name.startswith("llama-swap"):
        return "llama-swap"
    start = " ".join(word.replace(" ", "_") for word in args[:6])
    return next((engine for engine, pattern in _COMMANDS.items() if pattern.match(start)), None)


def parse_command(args: Sequence[str], environment: Mapping[str, str], engine: EngineName = "llama.cpp") -> CommandLine:
    args = [part for word in args for part in (word.split("=", 1) if word.startswith("-") else [word])]
    # One engine's key must not go to another.
    prefix = {"llama.cpp": "LLAMA_", "vllm": "VLLM_", "ollama": "OLLAMA_"}.get(engine)
    environment = {name: value for name, value in environment.items() if prefix and name.startswith(prefix)}
    # The server reads `_` in a flag as `-`, and the last of a repeated flag counts.
    flags = {flag.replace("_", "-"): value for flag, value in itertools.pairwise(args)}

    def text(names: Sequence[str], *variables: str) -> str | None:
        given = [flags.get(name) for name in names] + [environment.get(name) for name in variables]
        return next((value for value in given if value), None)

    def whole(names: Sequence[str], *variables: str) -> int | None:
        value = text(names, *variables)
        return int(value) if value and _NUMBER.fullmatch(value) else None

    keys = text(["--api-key"], "LLAMA_API_KEY", "LLAMA_ARG_API_KEY", "VLLM_API_KEY")
    address = _ADDRESS.fullmatch(text(["--listen", "-listen"], "OLLAMA_HOST") or "")
    return CommandLine(
        engine=engine,
        host=address[1] if address else text(["--host"], "LLAMA_ARG_HOST"),
        port=int(address[2]) if address else whole(_PORT, "LLAMA_ARG_PORT"),
        api_prefix=text(["--api-prefix"], "LLAMA_ARG_API_PREFIX") or "",
        https=text(["--ssl-cert-file", "--ssl-certfile", "--tls-cert-file"], "LLAMA_ARG_SSL_CERT_FILE") is not None,
        api_key=keys and keys.split(",")[0],
        api_key_file=text(["--api-key-file"], "LLAMA_ARG_API_KEY_FILE"),
        log_file=text(["--log-file"], "LLAMA_LOG_FILE", "LLAMA_ARG_LOG_FILE"),
        logs_to_stdout=engine == "vllm" or "--log-jsonl" in args,
        sleeps=(whole(_SLEEP, "LLAMA_ARG_SLEEP_IDLE_SECONDS") or 0) > 0,
        draft_length=whole(_DRAFT_LENGTH, "LLAMA_ARG_SPEC_DRAFT_N_MAX", "LLAMA_ARG_DRAFT_MAX"),
    )


def harmless_arguments(args: object) -> list[str]:
    """The few numeric flags that we use. The rest may hold keys and paths."""
    words = [str(word) for word in args] if isinstance(args, list) else []
    return [
        word
        for flag, value in itertools.pairwise(words)
        if flag in (*_PORT, *_SLEEP, *_DRAFT_LENGTH) and _NUMBER.fullmatch(value)
        for word in (flag, value)
    ]


keep_old_names(__name__)
