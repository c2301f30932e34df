"""A page that is a long list, as plain data. Its lines may be built only as they come into view."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple, TypeVar, overload

from llmtop_widgets.lines import Line

T = TypeVar("T")


class ByIndex(Sequence[T]):
    """`count` items, each built when it is asked for."""

    def __init__(self, count: int, build: Callable[[int], T]) -> None:
        self._indices = range(count)
        self._build = build

    def __len__(self) -> int:
        return len(self._indices)

    def __iter__(self) -> Iterator[T]:
        return map(self._build, self._indices)

    @overload
    def __getitem__(self, index: int) -> T: ...

    @overload
    def __getitem__(self, index: slice) -> list[T]: ...

    def __getitem__(self, index: int | slice) -> T | list[T]:
        if isinstance(index, slice):
            return [self._build(one) for one in self._indices[index]]
        return self._build(self._indices[index])


class Listing(NamedTuple):
    """The content of a page that is a long list. `header` stays in place while `lines` scroll.

    Where rows can be chosen, `keys` has one entry for each line: None for a line that cannot be. Neighbours with the
    same key are one row. No line is drawn as chosen: that is for whatever shows the listing.
    """

    lines: Sequence[Line]
    title: Line = ()
    corner: Line = ()
    footer: Line = ()
    header: Sequence[Line] = ()
    keys: Sequence[Hashable | None] = ()
