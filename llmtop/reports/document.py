"""Headings, tables and sentences, written for a terminal or as Markdown. Every string stays text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TextIO

from llmtop.units import UNKNOWN

_MARKDOWN = re.compile(r"[\\`*\[\]<>|&$@#]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|~|(?<=:)(?=//)|(?<=www)(?=\.)")
_STYLES = {"plain": "", "note": "dim", "info": "", "warning": "yellow", "critical": "bold red"}


class Heading(NamedTuple):
    text: str


class Sentence(NamedTuple):
    text: str
    tone: str = "plain"


class Table(NamedTuple):
    """The first `text_columns` are aligned left. With no header, it is a list of names and values."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1


Block = Heading | Sentence | Table


def _without_empty(table: Table) -> Table | None:
    """Drops the rows and columns in which nothing is known."""
    rows = [row for row in table.rows if any(cell not in ("", UNKNOWN) for cell in row[1:])]
    if not rows:
        return None
    kept = [x for x in range(len(rows[0])) if x == 0 or any(row[x] not in ("", UNKNOWN) for row in rows)]
    header = [table.header[x] for x in kept] if table.header else ()
    text_columns = len([x for x in kept if x < table.text_columns])
    return Table(table.title, header, [[row[x] for x in kept] for row in rows], text_columns)


def with_data(blocks: Iterable[Block]) -> Iterator[Block]:
    for block in blocks:
        if not isinstance(block, Table):
            yield block
        elif table := _without_empty(block):
            yield table


def _escape(text: str) -> str:
    return _MARKDOWN.sub(lambda found: "\\" + found[0], text)


def write_markdown(blocks: Iterable[Block], out: TextIO) -> None:
    parts = []
    for block in with_data(blocks):
        if isinstance(block, Heading):
            parts.append(f"## {_escape(block.text)}")
        elif isinstance(block, Sentence):
            parts.append(f"*{_escape(block.text)}*" if block.tone == "note" else _escape(block.text))
        else:
            width = len(block.rows[0])
            rule = ["---" if x < block.text_columns or not block.header else "---:" for x in range(width)]
            rows = [map(_escape, block.header or [""] * width), rule, *(map(_escape, row) for row in block.rows)]
            table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
            parts.append(f"### {_escape(block.title)}\n\n{table}" if block.title else table)
    out.write("\n\n".join(parts) + "\n")


def write_text(blocks: Iterable[Block], out: TextIO) -> None:
    # Loaded here, because the other formats have no use for it.
    from rich import table as rich_table
    from rich.console import Console
    from rich.padding import Padding
    from rich.text import Text

    console = Console(file=out, width=None if out.isatty() else 200, highlight=False)
    with console.capture() as capture:
        for block in with_data(blocks):
            if isinstance(block, Heading):
                console.print(Text(f"\n{block.text}", "bold underline"))
            elif isinstance(block, Sentence):
                console.print(Padding(Text(block.text, _STYLES[block.tone]), (0, 0, 0, 2), expand=False))
            else:
                table = rich_table.Table(box=None, show_header=bool(block.header), header_style="dim", pad_edge=False)
                for x, name in enumerate(block.header or [""] * len(block.rows[0])):
                    flush_left = x < block.text_columns or not block.header
                    table.add_column(Text(name), justify="left" if flush_left else "right", overflow="fold")
                for row in block.rows:
                    table.add_row(*map(Text, row))
                if block.title:
                    console.print(Text(f"\n{block.title}", "bold"))
                console.print(Padding(table, (0, 0, 0, 2), expand=False))
    out.write("".join(line.rstrip() + "\n" for line in capture.get().strip("\n").split("\n")))
