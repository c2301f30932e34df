"""Follows a fix as a script would: from the report's JSON, with no help from llmtop."""

from itertools import chain


def applied(fix, flags):
    """`flags` maps long names to values, and a switch to None."""
    assert set(fix["unset"]) <= flags.keys(), "it drops a flag that was not given"
    assert all(flag not in flags or str(flags[flag]) != str(value) for flag, value in fix["set"].items()), "in force"
    return {flag: value for flag, value in flags.items() if flag not in fix["unset"]} | fix["set"]


def as_arguments(flags):
    return [word for word in chain.from_iterable(flags.items()) if word is not None]


def of_kind(summary, kind, launch=None):
    found = [one for one in summary["findings"] if one["kind"] == kind and launch in (None, one["launch"])]
    return found[0] if found else None
