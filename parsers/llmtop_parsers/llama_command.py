"""What a llama-server's command line and environment say about it."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_PORT = ("--port",)
_SLEEP = ("--sleep-idle-seconds",)
_DRAFT_LENGTH = ("--spec-draft-n-max", "--draft-max", "--draft-n", "--draft")
_NUMBER = re.compile(r"-?\d{1,9}")


class Launch(NamedTuple):
    host: str | None
    port: int | None
    api_prefix: str
    https: bool
    api_key: str | None
    api_key_file: str | None
    log_file: str | None
    sleeps: bool
    draft_length: int | None


def parse_command(args: Sequence[str], environment: Mapping[str, str]) -> Launch:
    # The server reads `_` in a flag as `-`, and the last of a repeated flag counts.
    flags = {flag.replace("_", "-"): value for flag, value in itertools.pairwise(args)}

    def text(names: Sequence[str], *variables: str) -> str | None:
        given = [flags.get(name) for name in names] + [environment.get(name) for name in variables]
        return next((value for value in given if value), None)

    def whole(names: Sequence[str], *variables: str) -> int | None:
        value = text(names, *variables)
        return int(value) if value and _NUMBER.fullmatch(value) else None

    keys = text(["--api-key"], "LLAMA_API_KEY", "LLAMA_ARG_API_KEY")
    return Launch(
        host=text(["--host"], "LLAMA_ARG_HOST"),
        port=whole(_PORT, "LLAMA_ARG_PORT"),
        api_prefix=text(["--api-prefix"], "LLAMA_ARG_API_PREFIX") or "",
        https=text(["--ssl-cert-file"], "LLAMA_ARG_SSL_CERT_FILE") is not None,
        api_key=keys and keys.split(",")[0],
        api_key_file=text(["--api-key-file"], "LLAMA_ARG_API_KEY_FILE"),
        log_file=text(["--log-file"], "LLAMA_LOG_FILE", "LLAMA_ARG_LOG_FILE"),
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
