"""A server's launches as one table, each labelled by what sets it apart."""

from collections.abc import Iterator, Sequence

from llmtop.figures import catalogue
from llmtop.figures.catalogue import SampleFigure, counted, generated_text
from llmtop.figures.dates import shown_start
from llmtop.figures.launch import LaunchFigures
from llmtop.figures.server import ServerFigures
from llmtop.reports.document import Block, Sentence, Table
from llmtop.units import UNKNOWN, plural

_MAX_ROWS = 30
_RATES = (catalogue.DECODE, catalogue.STEPS, catalogue.TOKENS_PER_STEP, catalogue.ACCEPTANCE, catalogue.PREFILL)
_HEADINGS = [figure.heading for figure in (catalogue.COMPLETED, catalogue.GENERATED, *_RATES)]


def _rate_cell(figure: SampleFigure, figures: LaunchFigures) -> str:
    if figure.needs_drafts and not figures.rig.speculative:
        return UNKNOWN
    return figure.text_of(figures.overall)


def _row(number: str, label: str, figures: LaunchFigures) -> list[str]:
    if not figures.has_work:
        return [number, shown_start(figures), " · ".join(filter(None, [label, "no work"])), *[""] * len(_HEADINGS)]
    totals = figures.totals
    counts = counted(totals, totals.completed), generated_text(totals)
    return [number, shown_start(figures), label, *counts, *(_rate_cell(figure, figures) for figure in _RATES)]


def blocks(server: ServerFigures, launch_labels: Sequence[str]) -> Iterator[Block]:
    """A row for each launch or, where they are too many to read, for each setup."""
    launches = server.launches
    title = plural(len(launches), "launch")
    if server.launches_left_out:
        title = f"The last {title} of {len(launches) + server.launches_left_out:,}"
    if len(launches) <= _MAX_ROWS:
        rows = [
            _row(server.launch_numbers([index]), launch_labels[index], launch) for index, launch in enumerate(launches)
        ]
    else:
        title += ", with like ones together"
        rows = [
            _row(server.launch_numbers(setup.launches), launch_labels[setup.launches[-1]], setup)
            for setup in server.setups[-_MAX_ROWS:]
        ]
    if server.warmup:
        title += f"; rates after {plural(server.warmup, 'warm-up')}"
    yield Table(title, ["launch", "started", "", *_HEADINGS], rows, text_columns=3)
    if len(launches) > _MAX_ROWS:
        listed = sum(len(setup.launches) for setup in server.setups[-_MAX_ROWS:])
        if others := len(launches) - listed:
            yield Sentence(f"Not listed: {plural(others, 'launch')}. --format json has each one.", "note")
