"""A run as Prometheus metrics. An unknown figure has no series. docs/prometheus.md lists them all."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate, islice
from typing import TypeVar, cast, get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from llmtop import input_problems
from llmtop.findings.tracker import Subject
from llmtop.model.gpu.card import Gpu, ThrottleCause
from llmtop.model.requests.totals import Totals, sum_of, without_gaps
from llmtop.model.server import Server
from llmtop.run import Run
from llmtop.snapshot import GpuView, gpu_views, view_of
from llmtop_parsers import gpu_metrics
from llmtop_parsers.events import Histogram
from llmtop_parsers.gpu_sample import Throttle

_MAX_POSITIONS = 32
_FIRST_TOKEN_BOUNDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 150, 600, float("inf"))
_PER_TOKEN_BOUNDS = (0.001, 0.0025, 0.005, 0.0075, 0.01, 0.015, 0.02, 0.03, 0.05, 0.075, 0.1, 0.25, 1, float("inf"))
_FIRST_TOKEN_HELP = "Prompt processing time. On vLLM and SGLang, with the wait."
Labels = dict[str, str]
_Family = TypeVar("_Family", GaugeMetricFamily, CounterMetricFamily, HistogramMetricFamily)


class _Histogram:
    def __init__(self, bounds: tuple[float, ...]) -> None:
        self._bounds = bounds
        self._counts = [0] * len(bounds)
        self.total = 0.0

    def observe(self, value: float | None) -> None:
        if value is not None:
            self._counts[bisect_left(self._bounds, value)] += 1
            self.total += value

    def cumulative(self) -> Histogram:
        return Histogram(self._bounds, tuple(accumulate(self._counts)), self.total)


@dataclass
class _Latencies:
    first_token: _Histogram = field(default_factory=lambda: _Histogram(_FIRST_TOKEN_BOUNDS))
    per_token: _Histogram = field(default_factory=lambda: _Histogram(_PER_TOKEN_BOUNDS))
    counted: int = 0


class _Families:
    """One scrape's series, gathered by name. A value of None adds no series."""

    def __init__(self) -> None:
        self.by_name: dict[str, Metric] = {}

    def _family(self, kind: type[_Family], name: str, text: str, labels: Labels) -> _Family:
        if name not in self.by_name:
            self.by_name[name] = kind(f"llmtop_{name}", text, labels=list(labels))
        return cast(_Family, self.by_name[name])

    def gauge(self, name: str, text: str, labels: Labels, value: float | None) -> None:
        if value is not None:
            self._family(GaugeMetricFamily, name, text, labels).add_metric(list(labels.values()), value)

    def counter(self, name: str, text: str, labels: Labels, value: float | None) -> None:
        if value is not None:
            self._family(CounterMetricFamily, name, text, labels).add_metric(list(labels.values()), value)

    def histogram(self, name: str, text: str, labels: Labels, histogram: Histogram) -> None:
        family = self._family(HistogramMetricFamily, name, text, labels)
        buckets = list(zip(map(floatToGoString, histogram.bounds), histogram.counts, strict=True))
        family.add_metric(list(labels.values()), buckets, histogram.total)


class Exporter:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._latencies: dict[Server, _Latencies] = {}
        self._launch_totals: dict[Server, dict[int, Totals]] = {}
        # A difference of two sums can fall, and a counter must not.
        self._new_prefill_s: dict[Server, float] = {}

    def count_new_requests(self) -> None:
        """Called after each batch of lines, before the model can forget any of its requests."""
        for server in self._run.session.servers:
            latencies = self._latencies.setdefault(server, _Latencies())
            completed = (request for request in reversed(server.requests) if request.status == "completed")
            for request in islice(completed, server.log_totals.completed - latencies.counted):
                latencies.first_token.observe(request.prompt_seconds)
                latencies.per_token.observe(1 / request.decode_tps if request.decode_tps else None)
            latencies.counted = server.log_totals.completed

    def collect(self) -> Iterator[Metric]:
        out = _Families()
        names: set[str] = set()
        for server in self._run.session.servers:
            # Two routers may each have a model of the same name.
            name = server.name if server.name not in names else f"{server.group}/{server.name}"
            names.add(name)
            self._add_now(out, server, {"server": name})
            if "log" in server.sources:
                self._add_log_totals(out, server, {"server": name})
            if (counters := server.launch.counters()) and counters.first_token:
                out.histogram("time_to_first_token_seconds", _FIRST_TOKEN_HELP, {"server": name}, counters.first_token)
            self._add_findings(out, server, {"server": name})
        session = self._run.session
        for gpu, view in zip(session.gpus.values(), gpu_views(session), strict=True):
            if not gpu.rig:
                labels = {"gpu": str(view.sample.index)}
                _add_gpu(out, view, labels)
                for cause in get_args(ThrottleCause):
                    seconds = _restrained_seconds(gpu, cause)
                    out.counter("gpu_throttled_seconds", "Busy time held back.", labels | {"cause": cause}, seconds)
                self._add_findings(out, gpu, labels)
        yield from out.by_name.values()

    def _add_findings(self, out: _Families, subject: Subject, labels: Labels) -> None:
        for finding in self._run.tracker.findings([subject]):
            if finding.is_open:
                about = {"kind": finding.verdict.kind, "severity": finding.verdict.severity}
                out.gauge("finding_open", "1 while a finding is open.", {"server": "", "gpu": ""} | labels | about, 1)

    def _add_now(self, out: _Families, server: Server, labels: Labels) -> None:
        view = view_of(self._run, server)
        about = {"engine": server.engine or "", "model": server.facts.model or ""}
        out.gauge("server_info", "What a server runs.", labels | about, 1)
        for status in input_problems.main_sources(server.sources):
            works = status.state not in ("down", "unauthorized", "garbled", "loading", "disabled", "ended")
            out.gauge("source_up", "1 while a source can be read.", labels | {"source": status.source}, works)
        out.gauge("requests_running", "Requests being served.", labels, view.running)
        out.gauge("requests_queued", "Requests waiting.", labels, view.queued)
        out.counter("queued_seconds", "Time that requests waited; an estimate.", labels, server.queue.waited_s)
        out.gauge("felt_time_to_first_token_seconds", "With the wait, while requests queue.", labels, view.felt_ttft_s)
        out.gauge("kv_cache_usage_ratio", "The share of the KV cache in use.", labels, view.kv_usage)
        if view.basis == "now" and (rates := view.rates):
            out.gauge("decode_tokens_per_second", "The rate of all streams now.", labels, rates.total)
            out.gauge("decode_steps_per_second", "A stream's steps now; may be estimated.", labels, rates.steps_per_s)
            out.gauge("decode_tokens_per_step", "Tokens a step now; may be estimated.", labels, rates.tokens_per_step)
            out.gauge("draft_acceptance_ratio", "Acceptance now; may be estimated.", labels, rates.acceptance)
        elif view.running == 0:
            out.gauge("decode_tokens_per_second", "The rate of all streams now.", labels, 0)
        for position, share in enumerate(view.by_position[:_MAX_POSITIONS], 1):
            text = "Recent acceptance at one place in the draft."
            out.gauge("draft_position_acceptance_ratio", text, labels | {"position": str(position)}, share)

    def _interval_log_totals(self, server: Server) -> Totals:
        """Remembers the launches that the model has dropped, since a counter must never fall."""
        by_number = self._launch_totals.setdefault(server, {})
        for launch in server.launches:
            by_number[launch.number] = launch.readers.interval_log.counted()
        return sum_of(list(by_number.values()))

    def _add_log_totals(self, out: _Families, server: Server, labels: Labels) -> None:
        """Only from the log. The engines' own counters are better scraped from the engines."""
        log = server.log_totals
        totals = log.totals() if server.lists_requests else self._interval_log_totals(server)
        totals = without_gaps(totals, server.ownership.gaps)
        for status in ("completed", "failed", "cancelled"):
            out.counter("requests", "Requests that have ended.", labels | {"status": status}, getattr(totals, status))
        for name, text, value in (
            ("generated_tokens", "Tokens of completed requests.", totals.generated_tokens),
            ("decode_seconds", "Decode time of completed requests.", totals.decode_seconds),
            ("prompt_tokens_processed", "Prompt tokens that were computed.", totals.prompt_tokens_processed),
            ("prompt_tokens_cached", "Prompt tokens that were reused.", totals.prompt_tokens_cached),
            ("draft_tokens", "Tokens drafted.", totals.draft_generated),
            ("draft_accepted_tokens", "Drafted tokens that were accepted.", totals.draft_accepted),
            ("unrecognised_lines", "Timing-like log lines that were skipped.", server.unreadable["timing"]),
        ):
            out.counter(name, text, labels, value)
        if server.lists_requests and totals.generated_tokens is not None:
            out.counter("decode_steps", "Steps of completed requests.", labels, log.steps)
            out.counter("reprocessed_tokens", "Cached tokens processed again; an estimate.", labels, log.missed_tokens)
            out.counter("reprocessing_seconds", "The time that those cost; an estimate.", labels, log.missed_seconds)
            out.counter("busy_seconds", "Time spent on requests.", labels, log.decode_seconds + log.prompt_seconds)
            new_s = max(self._new_prefill_s.get(server, 0.0), log.prompt_seconds - log.missed_seconds)
            self._new_prefill_s[server] = new_s
            out.counter("prefill_new_seconds", "Time spent reading new prompt; an estimate.", labels, new_s)
            latencies = self._latencies.get(server) or _Latencies()
            out.histogram("time_to_first_token_seconds", _FIRST_TOKEN_HELP, labels, latencies.first_token.cumulative())
            out.histogram(
                "time_per_output_token_seconds",
                "A request's mean time a token.",
                labels,
                latencies.per_token.cumulative(),
            )


def _restrained_seconds(gpu: Gpu, cause: ThrottleCause) -> float | None:
    """Zero only for a card that would have told us."""
    tells_cap = bool(gpu.sample.limit_w and gpu.sample.default_limit_w)
    would_tell = tells_cap if cause == "capped" else gpu.gives_throttle_reasons
    return gpu.restrained_seconds.get(cause, 0.0 if would_tell else None)


def _add_gpu(out: _Families, view: GpuView, labels: Labels) -> None:
    sample = view.sample
    about = {"name": sample.name or "", "vendor": sample.vendor, "driver": sample.driver or ""}
    out.gauge("gpu_info", "What a GPU is.", labels | about, 1)
    for name, gauge in gpu_metrics.GAUGES.items():
        value = getattr(sample, name)
        out.gauge(f"gpu_{gauge.name}", gauge.help, labels, None if value is None else value * gauge.scale)
    if sample.xid is not None:
        out.gauge("gpu_xid_codes", "How many different Xid errors the last minute had.", labels, len(sample.xid))
        for code in sample.xid:
            out.gauge("gpu_xid_error", "1 for a minute after this Xid error.", labels | {"xid": str(code)}, 1)
    if sample.throttles is None:
        return
    for reason in get_args(Throttle):
        is_set = reason in sample.throttles
        out.gauge("gpu_throttle_reason", "1 while the driver gives this reason.", labels | {"reason": reason}, is_set)
