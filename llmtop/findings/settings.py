"""The thresholds and other settings that users may change, each with the reason for its default."""

import difflib
from dataclasses import dataclass, fields
from typing import Any


@dataclass(frozen=True, slots=True)
class Settings:
    mute: frozenset[str] = frozenset()
    # Prose accepts about a quarter less than code, and that is no fault.
    acceptance_drop: float = 0.4
    # Below this, drafting costs more than it saves.
    ineffective_acceptance: float = 0.1
    # Steps/s on a shared machine wander by up to a quarter.
    step_rate_drop: float = 0.3
    # A card that touches its limit now and then loses little to it.
    power_capped_share: float = 0.6
    # Healthy cards under load run at well over half of their highest clock.
    low_clock_share: float = 0.45
    # llama.cpp fits a model to leave about 4% of a 24 GB card free. Larger cards need no more room than that one.
    vram_full_share: float = 0.98
    # Less than this, over the last few requests, is not worth a look.
    reprocessing_seconds: float = 1.0
    # A burst of requests queues for a moment on any server.
    queueing_seconds: float = 10.0
    # Launches with the same settings differ by up to a tenth.
    slower_than_before: float = 0.2
    history: bool = True
    # Over a hundred hours of one busy slot and one GPU.
    history_megabytes: float = 250
    # Shares of the server's time at work. A desktop, or a client on the same cores, takes up to a tenth.
    cpu_contention: float = 0.15
    paging: float = 0.15
    # A shell command.
    on_finding: str = ""


_TOP_KEYS = ["mute", "history", "history_megabytes", "on_finding"]
_THRESHOLDS = [field.name for field in fields(Settings) if field.name not in _TOP_KEYS]
_MAX_MEGABYTES = 1_000_000


def _unknown(what: str, name: object, known: list[str]) -> ValueError:
    close = difflib.get_close_matches(str(name), known, n=1)
    hint = f"did you mean {close[0]!r}?" if close else f"use one of {', '.join(known)}"
    return ValueError(f"unknown {what} {name!r}; {hint}")


def parse_settings(text: str) -> Settings:
    """Reads a file of settings. Raises ValueError with a message that names the wrong key or value."""
    # Loaded here, since few users have a file of settings.
    import tomllib

    # The registry imports the rules, and they import this file.
    from llmtop.findings.registry import KINDS

    document = tomllib.loads(text)
    for key in document.keys() - {*_TOP_KEYS, "thresholds"}:
        if key in _THRESHOLDS:
            raise ValueError(f"{key!r} belongs under [thresholds]")
        raise _unknown("key", key, [*_TOP_KEYS, "thresholds"])
    mute = document.get("mute", [])
    thresholds = document.get("thresholds", {})
    if not isinstance(mute, list) or not isinstance(thresholds, dict):
        raise ValueError("'mute' must be a list of kinds, and 'thresholds' a table")
    for kind in mute:
        if kind not in KINDS:
            raise _unknown("kind of finding", kind, list(KINDS))
    for key, value in thresholds.items():
        _check_threshold(key, value)
    command = document.get("on_finding", "")
    if not isinstance(command, str) or "\0" in command:
        raise ValueError("'on_finding' must be a shell command, as one string")
    return Settings(frozenset(mute), **thresholds, **_history_settings(document), on_finding=command)


def _history_settings(document: dict[str, Any]) -> dict[str, Any]:
    given: dict[str, Any] = {key: document[key] for key in ("history", "history_megabytes") if key in document}
    if not isinstance(given.get("history", True), bool):
        raise ValueError("'history' must be true or false")
    size = given.get("history_megabytes", 1)
    if type(size) not in (int, float) or not 1 <= size <= _MAX_MEGABYTES:
        raise ValueError(f"'history_megabytes' must be a number from 1 to {_MAX_MEGABYTES:,}, not {size!r}")
    return given


def _check_threshold(key: str, value: Any) -> None:
    if key in _TOP_KEYS:
        raise ValueError(f"{key!r} belongs above [thresholds]")
    if key not in _THRESHOLDS:
        raise _unknown("threshold", key, _THRESHOLDS)
    most, wanted = (86400, "a number of seconds") if key.endswith("_seconds") else (1, "a share from 0 to 1")
    if type(value) not in (int, float) or not 0 <= value <= most:
        raise ValueError(f"threshold {key!r} must be {wanted}, not {value!r}")
