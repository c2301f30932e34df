"""Every request that is kept, as a table."""

from llmtop.snapshot import ServerView
from llmtop.ui.listings.text import paragraph
from llmtop.ui.panels import requests as table
from llmtop.ui.parts import title
from llmtop.ui.state import ViewState
from llmtop_widgets.lines import Line
from llmtop_widgets.listing import ByIndex, Listing
from llmtop_widgets.table import column_at


def sort_column_at(view: ServerView, state: ViewState, width: int, x: int) -> int | None:
    return column_at(table.columns_for(view, state), width, x)


def requests(view: ServerView, width: int, state: ViewState) -> Listing:
    heading = title("requests", "Requests")
    if not view.requests:
        return Listing(paragraph(table.why_empty(view), "dim", width), heading)
    rows = table.rows_of(view, state)
    columns = table.columns_for(view, state)

    def line(y: int) -> Line:
        return table.line_of(rows[y], view, columns, width)

    return Listing(
        ByIndex(len(rows), line),
        heading,
        table.outcomes(view),
        table.order_words(state),
        [table.header(columns, width, state)],
        [None if isinstance(row, table.Restart) else row.number for row in rows],
    )
