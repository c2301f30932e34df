"""Which of llama.cpp's numbered builds a server may be.

Packaged builds often print no true number, so the wording of a log or a reply has to tell.
"""

from typing import NamedTuple

# A build from a shallow clone counts only the commits that it has.
_LEAST_TRUE_NUMBER = 1000


class Builds(NamedTuple):
    """A range of build numbers, with both ends in it."""

    first: int = 0
    last: int = 1_000_000

    def narrowed(self, other: "Builds") -> "Builds":
        """Returns the builds that are in both.

        If none is, a build's own number holds, and else the newer range: old lines may linger at -lv 4.
        """
        both = Builds(max(self.first, other.first), min(self.last, other.last))
        return both if both.first <= both.last else max(self, other, key=lambda one: (one.first == one.last, one))

    def covers(self, other: "Builds") -> bool:
        return self.first <= other.first and other.last <= self.last


def numbered(number: str) -> Builds | None:
    is_true = number.isdecimal() and _LEAST_TRUE_NUMBER <= int(number[:9]) < Builds().last
    return Builds(int(number), int(number)) if is_true else None
