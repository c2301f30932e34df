"""SOURCE arguments to the servers that they describe."""

import os
import re
import stat
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal
from urllib.parse import unquote, urlsplit

from llmtop.errors import UserError
from llmtop.redaction import without_passwords
from llmtop_parsers.text import printable

_HOST_AND_PORT = re.compile(r"(?:[\w.-]+|\[[0-9a-fA-F:]+\]):\d{1,5}(?:/.*)?")
_LAUNCH = re.compile(r"@(?:last|[0-9]+)")
_NAME = re.compile(r"([\w.@+ -]{1,60})=(.+)")
# What people paste on the end of a server's address.
_ROUTE = re.compile(r"(?:/v1(?:/[\w/]*)?|/metrics|/slots|/props|/health|/models|/completions?|/api/\w+)?/*$")
_ROTATION = re.compile(r"(?:\.(\d{1,3})|[-.](\d{8,}))?(?:\.gz)?$")


@dataclass(frozen=True)
class Endpoint:
    scheme: str
    host: str
    port: int
    prefix: str = ""
    socket: str | None = None
    credentials: tuple[str, str] | None = field(default=None, repr=False)

    @property
    def label(self) -> str:
        return self.socket or f"{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"

    @property
    def url(self) -> str:
        return f"{self.scheme}://{'localhost' if self.socket else self.label}{self.prefix}"


@dataclass(frozen=True)
class LogSpec:
    kind: Literal["file", "pipe", "docker", "journal", "history", "tmux"]
    # Files are oldest first, and the last is the one to follow. Of a tmux pane, these are the fields of `Pane`.
    names: tuple[str, ...]
    # The file does not exist yet, and a command that we run is to create it.
    awaited: bool = False

    @property
    def can_be_shared(self) -> bool:
        """Whether a second server could write to it too."""
        return self.kind in ("file", "tmux")

    @property
    def label(self) -> str:
        name = self.names[-1]
        if self.kind in ("docker", "journal"):
            return f"{self.kind}:{name}"
        if self.kind == "tmux":
            return f"tmux pane {name}"
        return "stdin" if name == "-" else printable(Path(name).name)


@dataclass(frozen=True)
class Target:
    name: str
    endpoint: Endpoint | None = None
    log: LogSpec | None = None
    api_key: str | None = field(default=None, repr=False)
    gpu_url: Endpoint | None = None
    # The same log was given for another server.
    shares_log: bool = False


def parse_endpoint(text: str) -> Endpoint:
    if text.startswith("unix:"):
        return Endpoint("http", "localhost", 0, socket=re.sub(r"^unix:(?://)?", "", text))
    address = f"127.0.0.1:{text.lstrip(':')}" if text.lstrip(":").isdecimal() else text
    try:
        parts = urlsplit(address if "://" in address else f"http://{address}")
        port = {"http": 80, "https": 443}.get(parts.scheme) if parts.port is None else parts.port
    except ValueError as error:
        # The error quotes what it took for the port or the host, which may be part of a password.
        why = "write a password's / ? # [ ] as %2F %3F %23 %5B %5D, and check the port" if "@" in text else error
        raise UserError(f"not a usable address: {why}") from None
    if parts.scheme not in ("http", "https") or not parts.hostname or not port:
        raise UserError("an address must look like http://HOST:PORT, https://HOST or unix:PATH")
    # A server that listens everywhere prints an address that nobody can connect to.
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(parts.hostname, parts.hostname)
    credentials = (unquote(parts.username), unquote(parts.password or "")) if parts.username else None
    return Endpoint(parts.scheme, host, port, _ROUTE.sub("", parts.path, count=1), None, credentials)


def _parse_source(text: str, may_be_awaited: bool) -> Endpoint | LogSpec:
    if text == "-":
        return LogSpec("pipe", ("-",))
    try:
        mode = Path(text).stat().st_mode
    except (OSError, ValueError) as error:
        is_awaited = may_be_awaited and isinstance(error, FileNotFoundError)
        return _parse_other(text, getattr(error, "strerror", None) or str(error), is_awaited)
    if stat.S_ISDIR(mode):
        raise UserError(f"{text} is a folder; give the log file inside it")
    if stat.S_ISSOCK(mode):
        return Endpoint("http", "localhost", 0, socket=text)
    return LogSpec("file" if stat.S_ISREG(mode) else "pipe", (text,))


def _parse_other(text: str, why_no_file: str, is_awaited: bool) -> Endpoint | LogSpec:
    if text.startswith("@"):
        if not _LAUNCH.fullmatch(text):
            raise UserError(f"{text}: {why_no_file.lower()}; a launch of the history is @last or @ID, as in @12")
        return LogSpec("history", (text,))
    kind, _, name = text.partition(":")
    if kind in ("docker", "journal"):
        if not name or name.startswith("-"):
            raise UserError(f"{kind}: must be followed by a name, as in {kind}:llama")
        return LogSpec("docker" if kind == "docker" else "journal", (name,))
    if "://" in text or kind == "unix" or text.lstrip(":").isdecimal() or _HOST_AND_PORT.fullmatch(text):
        return parse_endpoint(text)
    shown = without_passwords(text, [text])
    # A mistyped address must not be stored as a file's name, password and all. A packed log cannot be followed.
    if is_awaited and text and shown == text and not text.endswith(".gz"):
        return LogSpec("file", (text,), awaited=True)
    raise UserError(f"{shown}: {why_no_file.lower()}")


def _age(name: str) -> tuple[int, int]:
    """Sorts rotated files oldest first: higher numbers, earlier dates, then the current one."""
    found = _ROTATION.search(name)
    number, date = found.groups() if found else (None, None)
    if number:
        return 0, -int(number)
    if date:
        return 0, int(date)
    return 1, 0 if name.endswith(".gz") else 1


def _join_rotated(logs: Sequence[LogSpec]) -> list[LogSpec]:
    families: dict[tuple[str, str], list[str]] = {}
    for log in logs:
        name = log.names[0]
        family = _ROTATION.sub("", str(Path(name).absolute()), count=1) if log.kind == "file" else name
        families.setdefault((log.kind, family), []).append(name)
    by_name = {log.names[0]: log for log in logs}
    oldest_first = [tuple(sorted(names, key=_age)) for names in families.values()]
    return [replace(by_name[names[-1]], names=names) for names in oldest_first]


def _group(name: str, sources: Sequence[Endpoint | LogSpec]) -> list[Target]:
    unique = list(dict.fromkeys(sources))
    endpoints = [source for source in unique if isinstance(source, Endpoint)]
    logs = _join_rotated([source for source in unique if isinstance(source, LogSpec)])
    if len(endpoints) <= 1 and len(logs) <= 1:
        endpoint = next(iter(endpoints), None)
        log = next(iter(logs), None)
        return [Target(name or (endpoint or logs[0]).label, endpoint, log)]
    if name:
        raise UserError(f"{name} has more than one URL or log; give each server its own NAME=")
    if endpoints and logs:
        raise UserError("say which log belongs to which URL, as in a=8080 a=a.log b=8081 b=b.log")
    return [Target(one.label, one) for one in endpoints] + [Target(one.label, log=one) for one in logs]


def parse_targets(arguments: Sequence[str], *, may_be_awaited: bool = False) -> list[Target]:
    """With `may_be_awaited`, a name that is no file and no other source is a log that is yet to be created."""
    named: dict[str, list[Endpoint | LogSpec]] = {}
    for argument in arguments:
        found = _NAME.fullmatch(argument)
        # Unlike Path.exists, this does not raise in a folder that may not be read.
        name, text = found.groups() if found and not os.path.exists(argument) else ("", argument)  # noqa: PTH110
        named.setdefault(name, []).append(_parse_source(text, may_be_awaited))
    targets: dict[str, Target] = {}
    for target in (target for name, sources in named.items() for target in _group(name, sources)):
        name = target.name if target.name not in targets else f"{target.name} ({len(targets) + 1})"
        targets[name] = replace(target, name=name)
    files = Counter(map(_file_of, targets.values()))
    return [replace(one, shares_log=_file_of(one) is not None and files[_file_of(one)] > 1) for one in targets.values()]


def _file_of(target: Target) -> Path | None:
    """Returns the log file of a target that has routes too."""
    log = target.log
    return Path(log.names[-1]).resolve() if target.endpoint and log and log.kind == "file" else None


def give_gpu_urls(targets: list[Target], urls: Sequence[str]) -> list[Target]:
    """Returns the targets with their GPU URLs. A URL with no NAME= is for every server that has none of its own."""
    by_name = {}
    for url in urls:
        name, text = found.groups() if (found := _NAME.fullmatch(url)) else ("", url)
        if not targets or (name and all(target.name != name for target in targets)):
            how = f" as {name}=URL" if name else ""
            raise UserError(f"--gpu-url needs a server to belong to; give its URL{how}")
        by_name[name] = parse_endpoint(text)
    return [replace(target, gpu_url=by_name.get(target.name) or by_name.get("")) for target in targets]


def give_keys(targets: list[Target], keys: Sequence[str], from_environment: str | None) -> list[Target]:
    """Returns the targets with their API keys.

    A key with no NAME= goes only to a lone URL, so it never reaches a server that it is not for.
    """
    by_name = {}
    remote = [target.name for target in targets if target.endpoint]
    if from_environment and len(remote) == 1:
        by_name[remote[0]] = from_environment
    for key in keys:
        name, _, value = key.partition("=")
        if name in remote and value:
            by_name[name] = value
        elif len(remote) == 1:
            by_name[remote[0]] = key
        else:
            raise UserError("--api-key needs one URL to go to; with several, use --api-key NAME=KEY")
    if not all(key.strip().isascii() and key.strip().isprintable() for key in by_name.values()):
        raise UserError("an API key may hold only printable ASCII characters")
    return [replace(target, api_key=by_name.get(target.name, "").strip() or None) for target in targets]
