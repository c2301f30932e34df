"""A server's launches as one table, each labelled by what sets it apart."""

from collections.abc import Iterator, Sequence

from llmtop.figures import catalogue
from llmtop.figures.catalogue import counted
from llmtop.figures.dates import shown_start
from llmtop.figures.launch import LaunchFigures
from llmtop.figures.server import ServerFigures
from llmtop.reports.document import Block, Sentence, Table
from llmtop.units import plural

_MAX_ROWS = 30
_RATES = (catalogue.DECODE, catalogue.ACCEPTANCE, catalogue.PREFILL)


def _figures(figures: LaunchFigures) -> list[str]:
    if not figures.has_work:
        return ["no work", *[""] * len(_RATES)]
    totals = figures.totals
    return [counted(totals, totals.completed), *(figure.text_of(figures.overall) for figure in _RATES)]


def _rows(listed: Sequence[tuple[str, str, LaunchFigures]]) -> Iterator[list[str]]:
    """Yields a row for each launch's number, label and figures. It repeats no label, and no date of the row above."""
    numbers_by_label: dict[str, str] = {}
    last_date = ""
    for number, label, figures in listed:
        date, _, time = shown_start(figures).rpartition(" ")
        first = numbers_by_label.setdefault(label, number)
        setup = f"as {first}" if label and first != number else label
        yield [number, time if date == last_date else f"{date} {time}".strip(), setup, *_figures(figures)]
        last_date = date


def blocks(server: ServerFigures, launch_labels: Sequence[str]) -> Iterator[Block]:
    """A row for each launch or, where they are too many to read, for each setup."""
    launches = server.launches
    title = plural(len(launches), "launch")
    if server.launches_left_out:
        title = f"The last {title} of {len(launches) + server.launches_left_out:,}"
    shown: list[tuple[Sequence[int], LaunchFigures]] = [([index], launch) for index, launch in enumerate(launches)]
    if len(launches) > _MAX_ROWS:
        title += ", with like ones together"
        shown = [(setup.launches, setup) for setup in server.setups[-_MAX_ROWS:]]
    if server.warmup:
        title += f"; rates after {plural(server.warmup, 'warm-up')}"
    listed = [(server.launch_numbers(indices), launch_labels[indices[-1]], figures) for indices, figures in shown]
    header = ["launch", "started", "setup", *(figure.heading for figure in (catalogue.COMPLETED, *_RATES))]
    yield Table(title, header, list(_rows(listed)), text_columns=3)
    if others := len(launches) - sum(len(indices) for indices, _ in shown):
        yield Sentence(f"Not listed: {plural(others, 'launch')}. --format json has each one.", "note")
