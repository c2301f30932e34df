"""Where each released name that has moved is now. A row is one of:

    "old.module": "new.module"                    all of its names that no other row lists
    "old.module:Name": "new.module:NewName"       one name
    "module:Class.old": ".path.on.the.object"     an attribute, filed under its class's present home

A module that still exists, and has rows here, ends with `keep_old_names(__name__)`.
"""

MOVED = {
    "llmtop.feeds": "llmtop.playback.demo",
    "llmtop.feeds:DemoFeed": "llmtop.playback.demo:DemoPlayback",
    "llmtop.feeds:Feed": "llmtop.playback.protocol:Playback",
    "llmtop.feeds:LiveFeed": "llmtop.playback.live:LivePlayback",
    "llmtop.feeds:ReplayFeed": "llmtop.playback.replay:ReplayPlayback",
    "llmtop.model.counters": "llmtop.model.readers.counters",
    "llmtop.model.polls": "llmtop.model.readers.slot_polls",
    "llmtop.model.polls:Polls": "llmtop.model.readers.slot_polls:SlotPolls",
    "llmtop.model.rig": "llmtop.model.loaded_model",
    "llmtop.model.rig:Rig": "llmtop.model.loaded_model:LoadedModel",
    "llmtop.model.speed": "llmtop.model.baselines.speed",
    "llmtop.model.step_rates": "llmtop.model.baselines.step_rates",
    "llmtop.model.streaming": "llmtop.model.readers.step_counters",
    "llmtop.model.streaming:Streaming": "llmtop.model.readers.step_counters:StepCounters",
    "llmtop.model.summaries": "llmtop.model.readers.interval_log",
    "llmtop.model.summaries:Summaries": "llmtop.model.readers.interval_log:IntervalLog",
    "llmtop.notices": "llmtop.input_problems",
    "llmtop.reports.summary": "llmtop.reports.data",
    "llmtop.sources.amd_gpu": "llmtop.sources.gpus.amd",
    "llmtop.sources.asker": "llmtop.sources.http.asker",
    "llmtop.sources.backlog": "llmtop.sources.logs.backlog",
    "llmtop.sources.children": "llmtop.sources.http.children",
    "llmtop.sources.connection": "llmtop.sources.http.connection",
    "llmtop.sources.drm": "llmtop.sources.gpus.drm",
    "llmtop.sources.gpus:LocalGpus": "llmtop.sources.gpus.local:LocalGpus",
    "llmtop.sources.gpus:NO_GPU": "llmtop.sources.gpus.local:NO_GPU",
    "llmtop.sources.http:Answer": "llmtop.sources.http.client:Answer",
    "llmtop.sources.http:Client": "llmtop.sources.http.client:Client",
    "llmtop.sources.http:SLOW_S": "llmtop.sources.http.client:SLOW_S",
    "llmtop.sources.hub:next_beat": "llmtop.sources.hub:next_tick",
    "llmtop.sources.identify": "llmtop.sources.http.identify",
    "llmtop.sources.intel_gpu": "llmtop.sources.gpus.intel",
    "llmtop.sources.llama_poller": "llmtop.sources.http.llama_poller",
    "llmtop.sources.log_feed": "llmtop.sources.logs.feed",
    "llmtop.sources.log_file": "llmtop.sources.logs.file",
    "llmtop.sources.log_stream": "llmtop.sources.logs.stream",
    "llmtop.sources.nvml": "llmtop.sources.gpus.nvidia",
    "llmtop.sources.poller": "llmtop.sources.http.poller",
    "llmtop.sources.remote_gpus": "llmtop.sources.gpus.remote",
    "llmtop.sources.scrape": "llmtop.sources.http.scrape",
    "llmtop.sources.sleep_guard": "llmtop.sources.http.sleep_guard",
    "llmtop.sources.swap_poller": "llmtop.sources.http.swap_poller",
    "llmtop.sources.sysfs": "llmtop.sources.gpus.sysfs",
    "llmtop_parsers.command:Launch": "llmtop_parsers.command:CommandLine",
    "llmtop_parsers.events:Summary": "llmtop_parsers.events:IntervalStats",
}
