"""A launch's ceiling and what else fits, as tables."""

from llmtop import headroom
from llmtop.figures.launch import LaunchFigures
from llmtop.reports.document import Table


def ceiling_tables(figures: LaunchFigures) -> list[Table]:
    """Returns the tables of the ceiling and of what fits. A run with no GPU in sight has neither."""
    ceiling = figures.ceiling
    tables = []
    if ceiling.bandwidth or ceiling.cpu_weights_bytes or figures.fits:
        rows = headroom.ceiling_rows(ceiling, rate_is_estimate=figures.overall.is_estimate)
        tables.append(Table("Ceiling, from memory bandwidth", (), list(rows.items())))
    if figures.fits:
        rows = headroom.fit_rows(figures.fits, figures.engine)
        tables.append(Table("What fits", (), list(rows.items())))
    return tables
