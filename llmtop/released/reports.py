"""The functions of reports and comparisons that were released taking and giving the JSON's dicts."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TextIO

from llmtop.commands import report as report_command
from llmtop.comparison import gate, runs, sides, tables
from llmtop.comparison.result import Comparison
from llmtop.figures import gpu as gpu_figures
from llmtop.figures.dates import Start
from llmtop.figures.gpu import GpuFigures
from llmtop.figures.json_form import Data, from_json, to_json
from llmtop.figures.launch import LaunchFigures, SetupFigures
from llmtop.figures.measuring import MeasuredServer
from llmtop.figures.pool import Pool
from llmtop.figures.requests import request_figures
from llmtop.findings.reported import ReportedFinding
from llmtop.model.gpu.card import Gpu
from llmtop.model.requests.request import Request
from llmtop.model.server import Server
from llmtop.model.session import Session
from llmtop.reports import output
from llmtop.reports.document import Block
from llmtop.reports.report import Report, figures_with_advice
from llmtop.reports.tables import findings as finding_tables
from llmtop.reports.tables import rig, sections
from llmtop.run import Run

Format = Callable[[Any], str]
# The key of each compared figure, and its attribute of a `Pool`.
FIGURES = {
    "decode_tps": "decode",
    "steps_per_s": "steps",
    "tokens_per_step": "per_step",
    "acceptance": "acceptance",
    "aggregate_tps": "aggregate",
    "prefill_tps": "prefill",
    "mean_ttft_s": "ttft",
}


def request_row(request: Request) -> Data:
    return request_figures(request, None, None, Start())._asdict()


def server_data(session: Session, server: Server, warmup: int) -> Data:
    return dict(to_json(figures_with_advice(MeasuredServer(session, server, warmup))))


def gpu_data(gpu: Gpu) -> Data:
    return dict(to_json(gpu_figures.gpu_figures(gpu)))


def _gpus(gpus: Sequence[Data]) -> list[GpuFigures]:
    return [from_json(GpuFigures, gpu) for gpu in gpus]


def gpus_used(server: Data, all_gpus: Sequence[Data]) -> list[Data]:
    return list(to_json(gpu_figures.gpus_used(from_json(LaunchFigures, server), _gpus(all_gpus))))


def rig_rows(server: Data, all_gpus: Sequence[Data]) -> dict[rig.RigRow, str]:
    return rig.rig_rows(from_json(LaunchFigures, server), _gpus(all_gpus))


def finding_blocks(findings: Sequence[Data], names: dict[str, str]) -> Iterator[Block]:
    return finding_tables.finding_blocks([from_json(ReportedFinding, finding) for finding in findings], names)


def report_blocks(summary: Data, *, public: bool) -> Iterator[Block]:
    return sections.report_blocks(from_json(Report, summary), public=public)


def write_report(summary: Data, format_name: str, out: TextIO) -> None:
    if format_name == "json":
        output.write_json(summary, out)
    else:
        output.write(from_json(Report, summary), format_name, out)


def print_report(summary: Data, format_name: str) -> None:
    report_command.show_report(from_json(Report, summary), format_name)


class Side(NamedTuple):
    label: str
    name: str
    pool: Pool
    server: Data
    summary: Data

    @property
    def drafts(self) -> bool:
        return _typed_side(self).drafts


def _typed_side(side: Side) -> sides.Side:
    # A whole server lists its launches' figures, where a setup lists their indices.
    launches = [one if isinstance(one, int) else index for index, one in enumerate(side.server["launches"])]
    figures = from_json(SetupFigures, side.server | {"launches": launches})
    report = from_json(Report, side.summary)
    return sides.Side(side.label, side.name, side.pool, figures, report, side.server["notices"])


def side_of(index: int, name: str, run: Run, warmup: int, notices: Sequence[str]) -> Side:
    side = sides.side_of(index, name, run, warmup, notices)
    server = side.report.servers[sides.main_server(side.report)]
    return Side(side.label, side.name, side.pool, to_json(server) | to_json(side.figures), to_json(side.report))


def compare(sides: Sequence[Side]) -> Data:
    return dict(to_json(runs.compare([_typed_side(side) for side in sides])))


def below(comparison: Data, percent: float) -> list[str]:
    return [check.text for check in gate.checks_of(from_json(Comparison, comparison), percent) if check.fails]


def comparison_blocks(comparison: Data, *, public: bool = False) -> Iterator[Block]:
    return tables.comparison_blocks(from_json(Comparison, comparison), public=public)
