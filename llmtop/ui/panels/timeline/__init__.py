"""The Timeline panel: decode, prefill, context, drafts, queue and GPUs on one axis."""

from llmtop.ui.panels.timeline.columns import Values
from llmtop.ui.panels.timeline.panel import timeline
from llmtop.ui.panels.timeline.window import Window, extent, window_of, zoom_of

__all__ = ["Values", "Window", "extent", "timeline", "window_of", "zoom_of"]
