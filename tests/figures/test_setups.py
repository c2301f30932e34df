"""What differs between launches, which every output takes from one place."""

import pytest

from llmtop.model.launches.setup import Setup, are_alike, differences
from llmtop_parsers.events import Facts

LLAMA = Facts("llama.cpp", model="tiny")


def given(facts=LLAMA, **flags):
    """Its command line is known."""
    settings = {f"--{flag}": value for flag, value in flags.items()}
    return Setup(facts, settings, tuple(settings))


def logged(**flags):
    """Only what its log states is known."""
    return given(**flags)._replace(given_flags=None)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (given(threads="2"), given(threads="4"), ["--threads 2 → 4"]),
        (logged(threads="2"), given(threads="4"), ["--threads 2 → 4"]),
        (given(), given(mlock=""), ["--mlock default → on"]),
        (logged(), given(threads="4"), []),
        (logged(threads="4"), logged(), []),
        (logged(threads="4"), given(), []),
        (given(threads="4"), given(Facts("vllm", model="tiny")), []),
        (given(LLAMA._replace(build="b1")), given(), []),
        (given(Facts(speculative=True)), given(Facts(speculative=False)), ["speculation on → off"]),
        (given(LLAMA._replace(build="b1")), given(LLAMA._replace(build="b2")), ["build b1 → b2"]),
        (
            given(LLAMA._replace(slots=1), parallel="1"),
            given(LLAMA._replace(slots=4), parallel="4"),
            ["--parallel 1 → 4"],
        ),
    ],
)
def test_only_what_is_known_of_both_can_differ(old, new, expected):
    assert differences(old, new) == expected
    assert are_alike(new, old) == (not expected)
