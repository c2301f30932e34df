"""A run's summary as the tables that people publish."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from llmtop import units
from llmtop.reports.data import Data, gpus_used
from llmtop.reports.document import Block, Heading, Sentence, Table
from llmtop.units import UNKNOWN, duration, fixed, percent, rate

Format = Callable[[Any], str]

_MAX_LEVELS = 12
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


def rig_rows(server: Data, all_gpus: Sequence[Data]) -> dict[str, str]:
    rig, gpus = server["rig"], gpus_used(server, all_gpus)
    drafter = {True: rig["drafter"] or "on", False: "off"}.get(rig["speculative"], UNKNOWN)
    if drafter == UNKNOWN and server["totals"]["completed"]:
        drafter = "off"
    offload, limits = rig["offload"], [row["power_limit_w"] for row in server["by_power_limit"]]
    return {
        "Model": server["model"] or UNKNOWN,
        "Engine": server["engine"],
        "Build": rig["build"] or UNKNOWN,
        "Slots": fixed(rig["slots"]),
        "Context per slot": fixed(rig["slot_context"]),
        "Drafter": drafter + (f", length {rig['draft_length']}" if rig["draft_length"] and rig["speculative"] else ""),
        "Weights": units.size(rig["weights_bytes"]),
        "Layers on GPU": f"{offload['on_gpu']} of {offload['total']}"
        if offload and offload["unit"] == "layers"
        else "",
        "GPU": _gpu_names(gpus),
        "Driver": next((gpu["driver"] for gpu in gpus if gpu["driver"]), ""),
        "Power limit": f"{limits[0]} to {limits[-1]} W" if len(limits) > 1 else _watts(gpus, "power_limit_w"),
        "Default limit": _watts(gpus, "power_default_limit_w"),
    }


def _total_rows(server: Data) -> dict[str, str]:
    totals, overall, cache = server["totals"], server["overall"], server["cache"]
    counts = [f"{totals[key]:,} {key}" for key in ("completed", "failed", "cancelled") if totals[key] is not None]
    counts += [f"{totals['unmeasured']:,} ended with no timings"] if totals["unmeasured"] else []
    if running := sum(request["status"] == "running" for request in server["requests"]):
        counts.append(f"{running:,} not yet ended")
    estimate, drafted = totals["prompt_tokens_cached_is_estimate"], totals["draft_generated"]
    cached = fixed(totals["prompt_tokens_cached"], estimated=estimate)
    prompts = f"{fixed(totals['prompt_tokens_processed'])} processed, {cached} cached"
    accepted = (
        f"{totals['draft_accepted']:,} of {drafted:,} ({totals['draft_accepted'] / drafted:.1%})" if drafted else ""
    )
    split = f" = {rate(overall['steps_per_s'])} steps/s × {fixed(overall['tokens_per_step'], 2)} tokens/step"
    split *= bool(overall["steps_per_s"] and server["rig"]["speculative"])
    aggregate = (
        f"output {rate(overall['aggregate_tps'])} tok/s, prompts {rate(overall['aggregate_prefill_tps'])} tok/s, "
        f"{fixed(overall['requests_per_s'], 2)} requests/s, over {duration(overall['busy_s'])} busy"
    )
    return {
        "Requests": ", ".join(counts),
        "Generated tokens": fixed(totals["generated_tokens"])
        if totals["generated_tokens_estimate"] is None
        else fixed(totals["generated_tokens_estimate"], estimated=True),
        "Prompt tokens": prompts if totals["prompt_tokens_processed"] is not None else "",
        "Drafts accepted": accepted,
        "By position": "  ".join(f"{n}: {share:.1%}" for n, share in enumerate(server["acceptance_by_position"], 1)),
        "Per stream": f"{rate(overall['decode_tps'])} tok/s{split}" if overall["decode_tps"] else "",
        "Aggregate": aggregate
        if overall["busy_s"]
        else f"{rate(overall['aggregate_tps'])} tok/s while busy"
        if overall["aggregate_tps"]
        else "",
        "Preemptions": fixed(totals["preemptions"] or None),
        "Cache hit rate": percent(cache["hit_rate"], estimate, 1),
        "Lost to misses": f"{duration(cache['seconds_lost'], True)}, on ~{cache['missed_tokens']:,} tokens"
        if cache["missed_tokens"]
        else "",
        "Energy": f"{_estimate(overall['joules_per_token'])} J/token" if overall["joules_per_token"] else "",
        "Memory bandwidth": f"~{overall['bandwidth_share']:.0%} of the card's peak"
        if overall["bandwidth_share"]
        else "",
    }


def _statistics(server: Data) -> Table:
    rows = []
    for key, (name, show) in _STATISTICS.items():
        found = server["statistics"][key]
        # Without drafts, a step is a token.
        if (
            found
            and (server["rig"]["speculative"] or "step" not in key)
            and (found["n"] > 1 or server["overall"]["requests"])
        ):
            spread = [show(found[part]) for part in ("min", "median", "p95", "max")]
            rows.append(
                [name, fixed(found["n"]), show(found["mean"]), show(found["stdev"]), _SHARE(found["cv"]), *spread]
            )
    unit = "request" if server["overall"]["requests"] else "interval" + ", estimated" * server["overall"]["is_estimate"]
    skipped = f", after {units.plural(server['warmup'], 'warm-up')}" if server["warmup"] else ""
    return Table(f"Per {unit}{skipped}", ["", "n", "mean", "stdev", "CV", "min", "median", "p95", "max"], rows)


def _breakdown(title: str, rows: Sequence[Data], keys: str, **names: str) -> Table:
    """One row says nothing that the totals do not."""
    shown = [key for key in keys.split() if "step" not in key or any(row["acceptance"] is not None for row in rows)]
    cells = [[_COLUMNS[key][1](row[key]) for key in shown] for row in rows]
    return Table(title, [names.get(key, _COLUMNS[key][0]) for key in shown], cells if len(rows) > 1 else [])


def _server_blocks(server: Data, gpus: Sequence[Data], heading: str) -> Iterator[Block]:
    yield Heading(heading)
    yield from (Sentence(notice, "warning") for notice in server["notices"])
    yield Table("Rig", (), list(rig_rows(server, gpus).items()))
    since = ", from its counters" * (server["totals"]["source"] == "metrics")
    yield Table(f"Totals{since}", (), list(_total_rows(server).items()))
    yield _statistics(server)
    if server["overall"]["median_ttft_s"] is not None:
        yield Sentence("TTFT is the prompt's processing time, and leaves out any wait in the queue.", "note")
    latency = [
        [units.LATENCY_NAMES[name], fixed(found["n"]), duration(found["mean"])]
        + [duration(found[part], estimated=True) for part in ("p50", "p95", "p99")]
        for name, found in server["latency_s"].items()
    ]
    yield Table("Latency, from the server's histograms", ["", "n", "mean", "median", "p95", "p99"], latency)
    yield Table("Errors", ["cause", "requests"], [[cause, fixed(count)] for cause, count in server["errors"].items()])
    depths = server["by_depth"]
    at = f", at {units.plural(depths[0]['streams'], 'stream')}" if depths else ""
    yield _breakdown(
        f"By context depth{at}", depths, "depth samples decode_tps rate_kept steps_per_s acceptance prefill_tps"
    )
    keys = "streams samples aggregate_tps decode_tps acceptance median_ttft_s"
    levels = server["by_concurrency"]
    common = sorted(levels, key=lambda row: -row["samples"])[:_MAX_LEVELS]
    title = "By concurrency" + f", the {_MAX_LEVELS} commonest of {len(levels)}" * (len(levels) > _MAX_LEVELS)
    yield _breakdown(title, [row for row in levels if row in common], keys, decode_tps="per stream")
    keys = "power_limit_w samples decode_tps rate_kept steps_per_s mean_power_w joules_per_token"
    yield _breakdown("By power limit", server["by_power_limit"], keys)
    yield _breakdown(
        "By mark", server["by_mark"], "mark samples decode_tps steps_per_s tokens_per_step acceptance median_ttft_s"
    )
    memory = [
        [row["device"], *(units.size(row[f"{use}_bytes"]) for use in ("weights", "kv", "compute"))]
        for row in server["memory"]
    ]
    yield Table("Where memory goes", ["device", "weights", "KV cache", "compute"], memory)


def _gpu_row(gpu: Data) -> list[str]:
    peak, total = gpu["peak_memory_used_bytes"], gpu["memory_total_bytes"]
    throttled = ", ".join(f"{duration(seconds)} {why}" for why, seconds in gpu["throttled_s"].items())
    return [
        f"{gpu['index']} {gpu['name'] or ''}" + " (lost)" * gpu["lost"],
        f"{fixed(gpu['power_limit_w'])} of {fixed(gpu['power_default_limit_w'])} W"
        if gpu["power_limit_w"]
        else UNKNOWN,
        units.size(peak),
        units.size(total - peak if total and peak is not None else None),
        fixed(gpu["peak_temperature_c"], unit=" °C"),
        throttled or ("lost" if gpu["lost"] else "never"),
    ]


def finding_blocks(findings: Sequence[Data], names: dict[str, str]) -> Iterator[Block]:
    for finding in findings:
        start, end = finding["start_s"], finding["end_s"]
        when = (
            ""
            if start is None
            else f", from {units.elapsed(start)}" + (f" to {units.elapsed(end)}" if end is not None else "")
        )
        subject = f" on {names[finding['subject']]}" if finding["subject"] in names and len(names) > 1 else ""
        yield Sentence(
            f"{finding['severity']}: {finding['kind']}{subject}{when}. {finding['message']}", finding["severity"]
        )
        yield Sentence(f"Next: {finding['next_step']}", "note")


def report_blocks(summary: Data, *, public: bool) -> Iterator[Block]:
    """A `public` report names no host and no file."""
    servers = summary["servers"]
    names = {s["name"]: s["name"] if not public else f"server {n}" for n, s in enumerate(servers, 1)}
    yield from (Sentence(notice, "warning") for notice in summary["notices"])
    for server in servers:
        name = names[server["name"]] if len(servers) > 1 or not public else None
        heading = " · ".join(dict.fromkeys(filter(None, [server["model"], name]))) or server["engine"]
        yield from _server_blocks(server, summary["gpus"], heading)
    header = ["GPU", "limit", "peak VRAM", "least free", "peak temp", "throttled"]
    yield Table("GPUs", header, [_gpu_row(gpu) for gpu in summary["gpus"]])
    yield Heading("Findings")
    yield from finding_blocks(summary["findings"], names)
    if not summary["findings"]:
        yield Sentence("None.")
