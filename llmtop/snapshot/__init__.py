"""A run at one moment, for the screen. Nothing in a snapshot changes as the run goes on."""

from llmtop.snapshot.build import clock_of, gpu_views, snapshot_of, view_of
from llmtop.snapshot.views import Clock, GpuView, HostView, LaunchView, Prefill, ServerView, SlotView, Snapshot

__all__ = [
    "Clock",
    "GpuView",
    "HostView",
    "LaunchView",
    "Prefill",
    "ServerView",
    "SlotView",
    "Snapshot",
    "clock_of",
    "gpu_views",
    "snapshot_of",
    "view_of",
]
