"""A run as Prometheus metrics. An unknown figure has no series. docs/formats.md lists them all."""

from collections.abc import Iterable, Iterator
from typing import Never, TypeVar, cast, get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.core import Metric as Family
from prometheus_client.utils import floatToGoString

from llmtop.figures import catalogue
from llmtop.figures.catalogue import Figure
from llmtop.figures.counters import LogCounts
from llmtop.findings.finding import Finding
from llmtop.model.gpu.reading import ThrottleCause
from llmtop.model.host.delays import DelayCause
from llmtop.model.host.usage import WorkSums
from llmtop.records import HostReading
from llmtop.run import Run
from llmtop.snapshot.scrape import GpuScrape, Scraper, ServerScrape
from llmtop_parsers import gpu_metrics
from llmtop_parsers.events import Histogram
from llmtop_parsers.gpu_sample import Throttle

_MAX_POSITIONS = 32
_FIRST_TOKEN = "time_to_first_token_seconds", "Prompt processing time. On vLLM and SGLang, with the wait."
Labels = dict[str, str]
_Family = TypeVar("_Family", GaugeMetricFamily, CounterMetricFamily, HistogramMetricFamily)


class _Families:
    """One scrape's series, gathered by name. A value of None adds no series."""

    def __init__(self) -> None:
        self.by_name: dict[str, Family] = {}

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

    def histogram(self, name: str, text: str, labels: Labels, histogram: Histogram | None) -> None:
        if histogram is not None:
            family = self._family(HistogramMetricFamily, name, text, labels)
            buckets = list(zip(map(floatToGoString, histogram.bounds), histogram.counts, strict=True))
            family.add_metric(list(labels.values()), buckets, histogram.total)

    def figure(self, figure: Figure[Never], labels: Labels, value: float | None) -> None:
        """Adds a figure of the catalogue, if it has a metric."""
        if metric := figure.metric:
            add = self.counter if metric.type == "counter" else self.gauge
            add(metric.name, metric.help, labels, value)


class Exporter:
    def __init__(self, run: Run) -> None:
        self._scraper = Scraper(run)

    def count_new_requests(self) -> None:
        """Adds them to the histograms. Call it after each batch of lines, before the model can forget any."""
        self._scraper.observe_new_requests()

    def collect(self) -> Iterator[Family]:
        out = _Families()
        for server in self._scraper.servers():
            labels = {"server": server.name}
            _add_now(out, server, labels)
            if server.log:
                _add_log_counts(out, server.log, labels)
            out.histogram(*_FIRST_TOKEN, labels, server.first_token)
            if server.view.host and server.view.host.reading:
                _add_host(out, server.view.host.reading, server.host_work, labels)
            _add_findings(out, server.findings, labels)
        for gpu in self._scraper.local_gpus():
            labels = {"gpu": str(gpu.sample.index)}
            _add_gpu(out, gpu, labels)
            _add_findings(out, gpu.findings, labels)
        yield from out.by_name.values()


def _add_findings(out: _Families, findings: Iterable[Finding], labels: Labels) -> None:
    for finding in findings:
        if finding.is_open:
            about = {"kind": finding.verdict.kind, "severity": finding.verdict.severity}
            out.gauge("finding_open", "1 while a finding is open.", {"server": "", "gpu": ""} | labels | about, 1)


def _add_now(out: _Families, server: ServerScrape, labels: Labels) -> None:
    view = server.view
    about = {"engine": view.engine or "", "model": view.facts.model or ""}
    out.gauge("server_info", "What a server runs.", labels | about, 1)
    for status in server.sources:
        works = status.state not in ("down", "unauthorized", "garbled", "loading", "disabled", "ended")
        out.gauge("source_up", "1 while a source can be read.", labels | {"source": status.source}, works)
    out.gauge("requests_running", "Requests being served.", labels, view.running)
    out.gauge("requests_queued", "Requests waiting.", labels, view.queued)
    out.figure(catalogue.QUEUED, labels, server.queued_s)
    out.figure(catalogue.FELT_TTFT, labels, view.felt_ttft_s)
    out.gauge("kv_cache_usage_ratio", "The share of the KV cache in use.", labels, view.kv_usage)
    if view.basis == "now" and view.rates:
        for figure in catalogue.SAMPLE_FIGURES:
            out.figure(figure, labels, figure.of_rates(view.rates))
    elif view.running == 0:
        out.figure(catalogue.AGGREGATE, labels, 0)
    for position, share in enumerate(view.by_position[:_MAX_POSITIONS], 1):
        text = "Recent acceptance at one place in the draft."
        out.gauge("draft_position_acceptance_ratio", text, labels | {"position": str(position)}, share)


def _add_log_counts(out: _Families, log: LogCounts, labels: Labels) -> None:
    for outcome in catalogue.OUTCOMES:
        out.counter("requests", "Requests that have ended.", labels | {"status": outcome.key}, outcome.read(log.totals))
    for count in catalogue.TOKEN_COUNTS:
        out.figure(count, labels, count.read(log.totals))
    for part in (catalogue.BUSY, *catalogue.TIME_PARTS, *catalogue.HOLDUPS):
        out.figure(part, labels, part.read(log.time))
    out.counter("unrecognised_lines", "Timing-like log lines that were skipped.", labels, log.unrecognised_lines)
    out.counter("decode_steps", "Steps of completed requests.", labels, log.steps)
    out.counter("reprocessed_tokens", "Cached tokens processed again; an estimate.", labels, log.reread_tokens)
    out.histogram(*_FIRST_TOKEN, labels, log.first_token)
    out.histogram("time_per_output_token_seconds", "A request's mean time a token.", labels, log.per_token)


def _add_host(out: _Families, reading: HostReading, work: WorkSums, labels: Labels) -> None:
    out.gauge("host_cpu_cores", "The cores that the server uses now.", labels, reading.cores)
    out.gauge("host_allowed_cores", "The cores that it may run on.", labels, reading.allowed_cores)
    out.gauge("host_quota_cores", "Its CPU quota.", labels, reading.quota_cores)
    out.gauge("host_memory_bytes", "Its resident memory.", labels, reading.memory_bytes)
    out.gauge("host_swapped_bytes", "Its memory in swap.", labels, reading.swapped_bytes)
    out.gauge("host_memory_limit_bytes", "The limit on its memory.", labels, reading.memory_limit_bytes)
    out.counter("host_work_seconds", "Time at work, which the host's counters cover.", labels, work.seconds)
    if reading.major_faults is not None:
        out.counter("host_major_faults", "Its major page faults at work.", labels, work.major_faults)
    if reading.disk_read_bytes is not None:
        out.counter("host_disk_read_bytes", "What it read from the disk at work.", labels, work.disk_read_bytes)
    if reading.knows_waits:
        out.counter("host_cpu_wait_seconds", "Time that its work waited for a CPU; an estimate.", labels, work.waited_s)
        for cause in get_args(DelayCause):
            text = "Time at work that the host took; an estimate."
            out.counter("host_lost_seconds", text, labels | {"cause": cause}, work.lost_s[cause])
    machine = reading.machine
    out.gauge("host_machine_load", "Its machine's load average over a minute.", labels, machine.load)
    out.gauge("host_machine_available_bytes", "Its machine's available memory.", labels, machine.available_bytes)
    out.gauge("host_machine_swap_used_bytes", "Its machine's swap in use.", labels, machine.swap_used_bytes)


def _add_gpu(out: _Families, gpu: GpuScrape, labels: Labels) -> None:
    sample = gpu.sample
    about = {"name": sample.name or "", "vendor": sample.vendor, "driver": sample.driver or ""}
    out.gauge("gpu_info", "What a GPU is.", labels | about, 1)
    for name, gauge in gpu_metrics.GAUGES.items():
        value = getattr(sample, name)
        out.gauge(f"gpu_{gauge.name}", gauge.help, labels, None if value is None else value * gauge.scale)
    for cause in get_args(ThrottleCause):
        seconds = gpu.figures.throttled_seconds(cause)
        out.counter("gpu_throttled_seconds", "Busy time held back.", labels | {"cause": cause}, seconds)
    if sample.xid is not None:
        out.gauge("gpu_xid_codes", "How many different Xid errors the last minute had.", labels, len(sample.xid))
        for code in sample.xid:
            out.gauge("gpu_xid_error", "1 for a minute after this Xid error.", labels | {"xid": str(code)}, 1)
    if sample.throttles is None:
        return
    for reason in get_args(Throttle):
        is_set = reason in sample.throttles
        out.gauge("gpu_throttle_reason", "1 while the driver gives this reason.", labels | {"reason": reason}, is_set)
