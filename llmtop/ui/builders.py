"""The function that draws each panel of the dashboard."""

from collections.abc import Callable

from llmtop.snapshot import ServerView
from llmtop.ui.panels import cache, decode, draft, host, timeline
from llmtop.ui.panels import gpu as gpu_panel
from llmtop.ui.panels import requests as requests_panel
from llmtop.ui.panels import slots as slots_panel
from llmtop.ui.panels.events import events
from llmtop.ui.state import Room, ViewState
from llmtop_widgets.panel import Frame

PANELS: dict[str, Callable[[ServerView, Room, ViewState], Frame]] = {
    "decode": decode.decode,
    "draft": draft.draft,
    "gpu": gpu_panel.gpu,
    "host": host.host,
    "timeline": timeline.timeline,
    "slots": slots_panel.slots,
    "cache": cache.cache,
    "requests": requests_panel.requests,
    "events": events,
}
