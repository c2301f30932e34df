"""A run's report, as typed figures. The JSON is this, field for key, and the other formats are drawn from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from llmtop import input_problems
from llmtop.figures.dates import date_and_time, local_time
from llmtop.figures.gpu import GpuFigures, gpu_trace
from llmtop.figures.json_form import Data, json_keys, to_json
from llmtop.figures.llama_bench import BenchFigures, bench_figures
from llmtop.figures.measuring import MeasuredServer, measured_servers
from llmtop.figures.server import ServerFigures, server_figures
from llmtop.findings.fixes.rereads import cure_for
from llmtop.findings.reported import ReportedFinding, reported_findings
from llmtop.run import Run

SCHEMA = 1


@json_keys(optional=["bench"])
@dataclass(frozen=True, kw_only=True)
class Report:
    schema: int = SCHEMA
    # Where the period begins, if not with the run.
    since: str | None = None
    servers: Sequence[ServerFigures]
    gpus: Sequence[GpuFigures]
    findings: Sequence[ReportedFinding]
    notices: Sequence[str]
    # What llama-bench printed, where the run is one of that.
    bench: BenchFigures | None = None

    @property
    def period_words(self) -> str:
        return f"This covers only what came since {date_and_time(self.since)}." if self.since else ""


def figures_with_advice(measured: MeasuredServer) -> ServerFigures:
    return server_figures(measured, lambda cause, engine: cure_for(cause, engine).step)


def report_of(run: Run, warmup: int = 0, extra_notices: Sequence[str] = ()) -> Report:
    return report_of_measured(run, measured_servers(run.session, warmup), extra_notices)


def report_of_measured(run: Run, servers: Sequence[MeasuredServer], extra_notices: Sequence[str]) -> Report:
    """For a caller that goes on to use the measured servers, which keep the figures worked out here."""
    session = run.session
    gpus = [gpu_trace(gpu) for gpu in session.gpus.values()]
    return Report(
        servers=[figures_with_advice(measured) for measured in servers],
        gpus=[gpu.figures for gpu in gpus],
        findings=reported_findings(session, run.tracker.findings()),
        notices=[
            *extra_notices,
            *(result.notice for result in run.bench if result.notice),
            *input_problems.failing_gpus(session),
            *input_problems.skipped_servers(session),
        ],
        bench=bench_figures(run.bench, gpus),
    )


def summarise(run: Run, warmup: int = 0, extra_notices: Sequence[str] = ()) -> Data:
    """Returns the run's JSON report, as dicts and lists."""
    data: Data = to_json(report_of(run, warmup, extra_notices))
    return data


def covering_period(report: Report, since: float, *, assumes_local_time: bool) -> Report:
    """Returns the report of a run that was cut at `since`, in Unix seconds, with the words that say so."""
    notices = list(report.notices)
    if assumes_local_time:
        notices.append("The log names no time zone, so --since takes its times to be in this machine's.")
    if not any(server.has_work for server in report.servers):
        notices.append("No work was done in this period.")
    return replace(report, since=local_time(since), notices=notices)
