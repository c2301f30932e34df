"""An exact change to how a server is started."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple


class Fix(NamedTuple):
    """Each flag has the long name that the server's own build knows it by. A switch's value is None."""

    set: Mapping[str, str | None] = MappingProxyType({})
    unset: tuple[str, ...] = ()
    env: Mapping[str, str] = MappingProxyType({})

    @property
    def in_words(self) -> str:
        """Returns the change as in `with --parallel 8 and without --threads`."""
        variables = (f"{name}={value}" for name, value in self.env.items())
        flags = (flag if value is None else f"{flag} {value}" for flag, value in self.set.items())
        added = " ".join((*variables, *flags))
        dropped = " or ".join(self.unset)
        return " and ".join(filter(None, (added and f"with {added}", dropped and f"without {dropped}")))


def merged(fixes: Iterable[Fix]) -> Fix:
    """Returns all of one launch's fixes as one. They were planned together, so they never disagree."""
    whole = Fix({}, (), {})
    for fix in fixes:
        unset = tuple(dict.fromkeys((*whole.unset, *fix.unset)))
        whole = Fix({**whole.set, **fix.set}, unset, {**whole.env, **fix.env})
    return whole
