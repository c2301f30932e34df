"""The screen behind each page's name."""

from typing import TYPE_CHECKING

from llmtop.ui.screens import server_pages
from llmtop.ui.screens.dashboard import Enlarged, EnlargedTimeline
from llmtop.ui.screens.help import Help
from llmtop.ui.screens.page import Page

if TYPE_CHECKING:
    from llmtop.ui.app import MonitorApp

_PAGES: dict[str, type[Page]] = {
    "findings": server_pages.Findings,
    "events": server_pages.Events,
    "requests": server_pages.Requests,
    "conversations": server_pages.Conversations,
    "detail": server_pages.Detail,
    "overview": server_pages.Overview,
    "timeline": EnlargedTimeline,
    "help": Help,
}


def page_named(app: "MonitorApp", name: str) -> Page:
    if name in ("history", "comparison"):
        # Loaded here, since they bring the reports with them.
        from llmtop.ui.screens.history import Comparison, History

        return History(app, name) if name == "history" else Comparison(app, name)
    return _PAGES.get(name, Enlarged)(app, name)
