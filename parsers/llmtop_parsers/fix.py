"""An exact change to how a server is started."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple


class Fix(NamedTuple):
    """Each flag has the long name that the server's own build knows it by. A switch's value is None."""

    set: Mapping[str, str | None] = MappingProxyType({})
    unset: tuple[str, ...] = ()
    env: Mapping[str, str] = MappingProxyType({})


def merged(fixes: Iterable[Fix]) -> Fix:
    """Returns all of one launch's fixes as one. They were planned together, so they never disagree."""
    whole = Fix({}, (), {})
    for fix in fixes:
        unset = tuple(dict.fromkeys((*whole.unset, *fix.unset)))
        whole = Fix({**whole.set, **fix.set}, unset, {**whole.env, **fix.env})
    return whole
