"""A run's report as the tables that people publish."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from llmtop import units
from llmtop.reports import clock, launch_table, time_table
from llmtop.reports.ceiling import ceiling_tables
from llmtop.reports.conversation_tables import conversation_blocks
from llmtop.reports.data import Data, gpus_used
from llmtop.reports.document import Block, Heading, Sentence, Table
from llmtop.reports.findings import finding_blocks as finding_blocks
from llmtop.reports.gpus import gpus_table
from llmtop.units import UNKNOWN, duration, fixed, percent, rate

Format = Callable[[Any], str]

_MAX_LEVELS = 12
_MAX_SECTIONS = 12
_PERIODS = {"watched": "while watched", "since start": "since the server started"}
_TWO_PLACES: Format = partial(fixed, places=2)
_SHARE: Format = partial(percent, places=1)


def _milliseconds(seconds: float | None) -> str:
    return rate(None if seconds is None else 1000 * seconds)


def _estimate(value: float | None) -> str:
    return fixed(value, 2, estimated=True)


_STATISTICS: dict[str, tuple[str, Format]] = {
    "decode_tps": ("decode, tok/s", rate),
    "steps_per_s": ("steps/s", rate),
    "tokens_per_step": ("tokens/step", _TWO_PLACES),
    "acceptance": ("acceptance", _SHARE),
    "prefill_tps": ("prefill, tok/s", rate),
    "ttft_s": ("TTFT, ms", _milliseconds),
    "tpot_s": ("TPOT, ms", _milliseconds),
}
_COLUMNS: dict[str, tuple[str, Format]] = {
    "depth": ("depth", lambda band: "≤1k" if band == 1024 else f"{band // 1024}k"),
    "streams": ("streams", fixed),
    "power_limit_w": ("limit, W", fixed),
    "mark": ("from mark", lambda mark: mark or "(start)"),
    "samples": ("n", fixed),
    "decode_tps": ("tok/s", rate),
    "aggregate_tps": ("aggregate tok/s", rate),
    "rate_kept": ("rate kept", _SHARE),
    "steps_per_s": ("steps/s", rate),
    "tokens_per_step": ("tok/step", _TWO_PLACES),
    "acceptance": ("acceptance", _SHARE),
    "prefill_tps": ("prefill tok/s", rate),
    "median_ttft_s": ("median TTFT", duration),
    "mean_power_w": ("draw, W", fixed),
    "joules_per_token": ("J/token", _estimate),
}


def depth_label(band: int) -> str:
    return _COLUMNS["depth"][1](band)


def _gpu_names(gpus: Sequence[Data]) -> str:
    names = [gpu["name"] or "unnamed" for gpu in gpus]
    return ", ".join(
        f"{names.count(name)} × {name}" if names.count(name) > 1 else name for name in dict.fromkeys(names)
    )


def _watts(gpus: Sequence[Data], key: str) -> str:
    return ", ".join(dict.fromkeys(fixed(gpu[key], unit=" W") for gpu in gpus))


def _power_limits(limits: Sequence[int], gpus: Sequence[Data]) -> str:
    """`limits` held while it worked, and are sums over its cards. A card's own limit is only the last one read."""
    if len(limits) > 1:
        return f"{limits[0]} to {limits[-1]} W"
    if limits and limits[0] != round(sum(gpu["power_limit_w"] or 0 for gpu in gpus)):
        return fixed(limits[0], unit=" W in all" if len(gpus) > 1 else " W")
    return _watts(gpus, "power_limit_w")


def _drafter(figures: Data) -> str:
    rig = figures["rig"]
    if rig["speculative"]:
        length = f", length {rig['draft_length']}" if rig["draft_length"] else ""
        return (rig["drafter"] or "on") + length
    # Requests that completed with no drafts show that there is no drafter.
    return "off" if rig["speculative"] is False or figures["totals"]["completed"] else UNKNOWN


def rig_rows(server: Data, all_gpus: Sequence[Data]) -> dict[str, str]:
    """`server` may also be one of its launches or setups, which have the same keys."""
    rig = server["rig"]
    gpus = gpus_used(server, all_gpus)
    offload = rig["offload"]
    in_layers = offload and offload["unit"] == "layers"
    limits = [row["power_limit_w"] for row in server["by_power_limit"]]
    return {
        "Model": server["model"] or UNKNOWN,
        "Engine": server["engine"],
        "Build": rig["build"] or UNKNOWN,
        "Slots": fixed(rig["slots"]),
        "Context per slot": fixed(rig["slot_context"]),
        "Drafter": _drafter(server),
        "Weights": units.size(rig["weights_bytes"]),
        "Layers on GPU": f"{offload['on_gpu']} of {offload['total']}" if in_layers else "",
        "GPU": _gpu_names(gpus),
        "Driver": next((gpu["driver"] for gpu in gpus if gpu["driver"]), ""),
        "Power limit": _power_limits(limits, gpus),
        "Default limit": _watts(gpus, "power_default_limit_w"),
    }


def _count_rows(figures: Data) -> dict[str, str]:
    """The totals that add up over any launches, like or unlike."""
    totals = figures["totals"]
    count = partial(launch_table.counted, totals)
    ends = [f"{count(key)} {key}" for key in ("completed", "failed", "cancelled") if totals[key] is not None]
    if totals["unmeasured"]:
        ends.append(f"{totals['unmeasured']:,} ended with no timings")
    if figures["running"]:
        ends.append(f"{figures['running']:,} not yet ended")
    rows = {"Requests": ", ".join(ends), "Generated tokens": launch_table.generated(totals)}
    if totals["prompt_tokens_processed"] is not None:
        cached = count("prompt_tokens_cached", estimated=totals["prompt_tokens_cached_is_estimate"])
        rows["Prompt tokens"] = f"{count('prompt_tokens_processed')} processed, {cached} cached"
    return rows


def _rate_rows(figures: Data) -> dict[str, str]:
    totals = figures["totals"]
    overall = figures["overall"]
    count = partial(launch_table.counted, totals)
    rows = {}
    if totals["draft_generated"] and totals["draft_accepted"] is not None:
        share = totals["draft_accepted"] / totals["draft_generated"]
        rows["Drafts accepted"] = f"{count('draft_accepted')} of {count('draft_generated')} ({share:.1%})"
    shares = enumerate(figures["acceptance_by_position"], 1)
    rows["By position"] = "  ".join(f"{position}: {share:.1%}" for position, share in shares)
    if overall["decode_tps"]:
        rows["Per stream"] = f"{rate(overall['decode_tps'])} tok/s"
        if overall["steps_per_s"] and figures["rig"]["speculative"]:
            per_step = fixed(overall["tokens_per_step"], 2)
            rows["Per stream"] += f" = {rate(overall['steps_per_s'])} steps/s × {per_step} tokens/step"
    if overall["busy_s"]:
        rows["Aggregate"] = (
            f"output {rate(overall['aggregate_tps'])} tok/s, prompts {rate(overall['aggregate_prefill_tps'])} tok/s, "
            f"{fixed(overall['requests_per_s'], 2)} requests/s, over {duration(overall['busy_s'])} busy"
        )
    elif overall["aggregate_tps"]:
        rows["Aggregate"] = f"{rate(overall['aggregate_tps'])} tok/s while busy"
    return rows


def _efficiency_rows(figures: Data) -> dict[str, str]:
    totals = figures["totals"]
    overall = figures["overall"]
    cache = figures["cache"]
    rows = {"Cache hit rate": percent(cache["hit_rate"], totals["prompt_tokens_cached_is_estimate"], 1)}
    if totals["preemptions"]:
        rows = {"Preemptions": launch_table.counted(totals, "preemptions")} | rows
    if cache["missed_tokens"]:
        lost = duration(cache["seconds_lost"], estimated=True)
        rows["Lost to misses"] = f"{lost}, on ~{cache['missed_tokens']:,} tokens"
    if overall["joules_per_token"]:
        rows["Energy"] = f"{_estimate(overall['joules_per_token'])} J/token"
    if overall["bandwidth_share"] and not figures["ceiling"]["share"]:
        rows["Memory bandwidth"] = f"~{overall['bandwidth_share']:.0%} of the card's peak"
    return rows


def _totals_title(title: str, totals: Data) -> str:
    if totals["source"] != "metrics":
        return title
    return f"{title} {_PERIODS.get(totals['period'], '')}".rstrip() + ", from its counters"


def _statistics(figures: Data, warmup: int) -> Table:
    overall = figures["overall"]
    rows = []
    for key, (name, show) in _STATISTICS.items():
        found = figures["statistics"][key]
        if found is None or (found["n"] == 1 and not overall["requests"]):
            continue
        # Without drafts, a step is a token.
        if "step" in key and not figures["rig"]["speculative"]:
            continue
        spread = [show(found[part]) for part in ("min", "median", "p95", "max")]
        rows.append([name, fixed(found["n"]), show(found["mean"]), show(found["stdev"]), _SHARE(found["cv"]), *spread])
    title = "Per request" if overall["requests"] else "Per interval"
    if overall["is_estimate"] and not overall["requests"]:
        title += ", estimated"
    if warmup:
        title += f", after {units.plural(warmup, 'warm-up')}"
    return Table(title, ["", "n", "mean", "stdev", "CV", "min", "median", "p95", "max"], rows)


def _breakdown(title: str, rows: Sequence[Data], keys: str, **names: str) -> Table:
    """A breakdown with one row would only repeat the totals, so it is left empty."""
    shown = [key for key in keys.split() if "step" not in key or any(row["acceptance"] is not None for row in rows)]
    cells = [[_COLUMNS[key][1](row[key]) for key in shown] for row in rows]
    return Table(title, [names.get(key, _COLUMNS[key][0]) for key in shown], cells if len(rows) > 1 else [])


def _breakdowns(figures: Data) -> Iterator[Table]:
    depths = figures["by_depth"]
    at = f", at {units.plural(depths[0]['streams'], 'stream')}" if depths else ""
    keys = "depth samples decode_tps rate_kept steps_per_s acceptance prefill_tps"
    yield _breakdown(f"By context depth{at}", depths, keys)
    levels = figures["by_concurrency"]
    common = sorted(levels, key=lambda row: -row["samples"])[:_MAX_LEVELS]
    title = "By concurrency"
    if len(levels) > _MAX_LEVELS:
        title += f", the {_MAX_LEVELS} commonest of {len(levels)}"
    keys = "streams samples aggregate_tps decode_tps acceptance median_ttft_s"
    yield _breakdown(title, [row for row in levels if row in common], keys, decode_tps="per stream")
    keys = "power_limit_w samples decode_tps rate_kept steps_per_s mean_power_w joules_per_token"
    yield _breakdown("By power limit", figures["by_power_limit"], keys)
    keys = "mark samples decode_tps steps_per_s tokens_per_step acceptance median_ttft_s"
    yield _breakdown("By mark", figures["by_mark"], keys)


def _ttft_note(time: Data) -> str:
    if time["queued_s"] is None:
        return "TTFT is the prompt's processing time. The wait in the queue is unknown: it needs /metrics, watched."
    return "TTFT in these tables is the prompt's processing time. The time account has the wait in the queue."


def _figure_blocks(figures: Data, gpus: Sequence[Data], warmup: int) -> Iterator[Block]:
    """The tables of one launch, or of like launches together."""
    rig = rig_rows(figures, gpus)
    rig["Settings"] = launch_table.as_flags(figures["settings"])
    rig["Started"] = clock.shown(figures)
    yield Table("Rig", (), list(rig.items()))
    totals = _count_rows(figures) | _rate_rows(figures) | _efficiency_rows(figures)
    yield Table(_totals_title("Totals", figures["totals"]), (), list(totals.items()))
    yield from ceiling_tables(figures)
    yield _statistics(figures, warmup)
    if figures["overall"]["median_ttft_s"] is not None:
        yield Sentence(_ttft_note(figures["time"]), "note")
    latency = [
        [units.LATENCY_NAMES[name], fixed(found["n"]), duration(found["mean"])]
        + [duration(found[part], estimated=True) for part in ("p50", "p95", "p99")]
        for name, found in figures["latency_s"].items()
    ]
    yield Table("Latency, from the server's histograms", ["", "n", "mean", "median", "p95", "p99"], latency)
    yield from _breakdowns(figures)
    memory = [
        [row["device"], *(units.size(row[f"{use}_bytes"]) for use in ("weights", "kv", "compute"))]
        for row in figures["memory"]
    ]
    yield Table("Where memory goes", ["device", "weights", "KV cache", "compute"], memory)


def _errors(server: Data) -> Table:
    return Table("Errors", ["cause", "requests"], [[cause, fixed(count)] for cause, count in server["errors"].items()])


def _launch_blocks(server: Data, gpus: Sequence[Data]) -> Iterator[Block]:
    """A row for each launch, then the tables of each setup. No rate here covers unlike launches."""
    launches = server["launches"]
    labels = launch_table.labels(launches, [rig_rows(launch, gpus) for launch in launches])
    yield from launch_table.blocks(server, labels)
    setups = server["setups"]
    if len(setups) == 1 and not server["launches_left_out"]:
        yield from _figure_blocks(setups[0], gpus, server["warmup"])
        yield _errors(server)
        return
    yield Table(_totals_title("Totals of all launches", server["totals"]), (), list(_count_rows(server).items()))
    yield _errors(server)
    if len(setups) > _MAX_SECTIONS:
        yield Sentence(f"Tables follow for the last {_MAX_SECTIONS} setups; --format json has them all.", "note")
    for setup in setups[-_MAX_SECTIONS:]:
        noun = "Launch" if len(setup["launches"]) == 1 else "Launches"
        numbers = launch_table.numbers(server, setup["launches"])
        yield Heading(" · ".join(filter(None, [f"{noun} {numbers}", labels[setup["launches"][-1]]])))
        yield from _figure_blocks(setup, gpus, server["warmup"])


def _server_title(server: Data, name: str | None) -> str:
    models = {launch["model"] for launch in server["launches"]} - {None}
    model = f"{len(models):,} models" if len(models) > 1 else server["model"]
    return " · ".join(dict.fromkeys(filter(None, [model, name]))) or server["engine"]


def _time_blocks(server: Data, gpus: Sequence[Data]) -> Iterator[Block]:
    setups = server["setups"]
    if len(setups) <= 1:
        yield from time_table.blocks(server["time"])
        return
    launches = server["launches"]
    labels = launch_table.labels(launches, [rig_rows(launch, gpus) for launch in launches])
    rows = [
        (launch_table.numbers(server, setup["launches"]), labels[setup["launches"][-1]], setup["time"])
        for setup in setups[-_MAX_SECTIONS:]
    ]
    yield from time_table.blocks_by_setup(rows, server["time"])


def _detail_blocks(server: Data, gpus: Sequence[Data]) -> Iterator[Block]:
    yield from conversation_blocks(server)
    if len(server["launches"]) > 1:
        yield from _launch_blocks(server, gpus)
    else:
        yield from _figure_blocks(server, gpus, server["warmup"])
        yield _errors(server)


def report_blocks(summary: Data, *, public: bool) -> Iterator[Block]:
    """A `public` report names no host and no file."""
    servers = summary["servers"]
    names = {server["name"]: f"server {n}" if public else server["name"] for n, server in enumerate(servers, 1)}
    yield from (Sentence(notice, "warning") for notice in summary["notices"])
    named = len(servers) > 1 or not public
    titles = [_server_title(server, names[server["name"]] if named else None) for server in servers]
    for server, title in zip(servers, titles, strict=True):
        yield Heading(title)
        yield from (Sentence(notice, "warning") for notice in server["notices"])
        yield from _time_blocks(server, summary["gpus"])
    yield Heading("Findings")
    yield from finding_blocks(summary["findings"], names)
    if not summary["findings"]:
        yield Sentence("None.")
    for server, title in zip(servers, titles, strict=True):
        yield Heading(f"Details of {title}" if len(servers) > 1 else "Details")
        yield from _detail_blocks(server, summary["gpus"])
    yield gpus_table(summary["gpus"])
