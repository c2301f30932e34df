"""A report's plot: for each server, its timeline and its rate by depth."""

from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D

from llmtop.figures.depth_curves import DepthCurve, depth_curves
from llmtop.figures.gpu import GpuFigures
from llmtop.figures.measuring import MeasuredServer, measured_servers
from llmtop.figures.server import ServerFigures
from llmtop.figures.timeline import Timeline, timeline_of
from llmtop.findings.finding import Finding
from llmtop.plots import canvas, depth, timeline
from llmtop.plots.timeline import Panel, TimeAxis
from llmtop.reports.report import Report
from llmtop.reports.tables.rig import RigRow, launch_labels, rig_rows, row_words
from llmtop.run import Run
from llmtop.units import UNKNOWN, plural

_MAX_SERVERS = 4
_TITLE_ROWS: tuple[RigRow, ...] = ("Build", "GPU")
_DEPTH_IN = 2.9
# For the title, the axis's label and the note.
_MARGINS_IN = 1.3
_LEGEND_ROW_IN = 0.2


class _Section(NamedTuple):
    title: str
    note: str
    # What each colour stands for, where there are several.
    legend: dict[str, str]
    axis: TimeAxis | None
    panels: Sequence[Panel]
    curves: Sequence[DepthCurve]

    @property
    def heights(self) -> list[float]:
        top = _MARGINS_IN + sum(panel.height_in for panel in self.panels) + _LEGEND_ROW_IN * len(self.legend)
        return [top, _DEPTH_IN] if self.curves else [top]


def _title(server: ServerFigures, gpus: Sequence[GpuFigures]) -> str:
    """Returns a server's title, from what all of its setups have in common."""
    rigs = [rig_rows(setup, gpus) for setup in server.setups] or [rig_rows(server, gpus)]
    models = {rig["Model"] for rig in rigs} - {UNKNOWN}
    parts = [plural(len(models), "model")] if len(models) > 1 else [canvas.plain(model, 50) for model in models]
    parts.append(server.engine or UNKNOWN)
    parts += row_words(rigs[0], (row for row in _TITLE_ROWS if len({rig[row] for rig in rigs}) == 1))
    return " · ".join(parts)


def _legend(server: ServerFigures, gpus: Sequence[GpuFigures]) -> dict[str, str]:
    """Returns each colour's setup, in words. Colours repeat after a while, and then stand for the latest setup."""
    if len(server.setups) < 2:
        return {}
    labels = launch_labels(server.launches, gpus)
    legend = {}
    for index, setup in list(enumerate(server.setups))[-len(canvas.COLOURS) :]:
        parts = [f"launch {server.launch_numbers(setup.launches)}", labels[setup.launches[-1]]]
        legend[canvas.colour(index)] = canvas.plain(": ".join(filter(None, parts)), 120)
    return legend


def _note(server: ServerFigures, found: Timeline | None, findings: Sequence[Finding]) -> str:
    if found is None:
        return ""
    parts = ["Each dot is a request." if found.samples.are_requests else "Each dot is an interval."]
    if found.last_requests is not None:
        parts.append(f"Only the last {found.last_requests:,} are shown.")
    if len(server.launches) > 1 and found.samples.has_times and not found.started:
        parts.append("The log does not tell the time between launches.")
    if len(server.setups) > len(canvas.COLOURS):
        parts.append("Colours repeat; the key has the last setups.")
    if findings and not found.samples.has_times:
        parts.append(f"Findings: {', '.join(dict.fromkeys(finding.worst.kind for finding in findings))}.")
    elif findings:
        parts.append("Findings are red if critical, orange for a warning, and grey for a note.")
    return " ".join(parts)


def _section(run: Run, measured: MeasuredServer, server: ServerFigures, gpus: Sequence[GpuFigures]) -> _Section:
    findings = run.tracker.findings([measured.server, *measured.gpus])
    # Each finding's first end and last start are to be in sight.
    times = [time for one in findings for time in (one.spans[0][1], one.spans[-1][0]) if time is not None]
    found = timeline_of(measured, server, times)
    axis = TimeAxis(found, findings if found.samples.has_times else ()) if found else None
    return _Section(
        _title(server, gpus),
        _note(server, found, findings),
        _legend(server, gpus),
        axis,
        timeline.panels(axis) if axis else [],
        depth_curves(measured, server),
    )


def _draw_section(parts: Sequence[SubFigure], section: _Section) -> None:
    top = parts[0]
    canvas.add_title(top, section.title, section.note)
    if section.axis and section.panels:
        first = timeline.draw(top, section.axis, section.panels)
        keys = [Line2D([], [], color=ink, marker="o", linewidth=0, label=text) for ink, text in section.legend.items()]
        if keys:
            first.legend(handles=keys, loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0, handletextpad=0.2)
    else:
        canvas.say_empty(top.subplots(), "No request or interval has a decode rate to draw.")
    if section.curves:
        depth.draw(parts[1].subplots(), section.curves)


def draw(run: Run, report: Report) -> Figure:
    warmup = report.servers[0].warmup if report.servers else 0
    servers = list(zip(measured_servers(run.session, warmup), report.servers, strict=True))
    working = [pair for pair in servers if pair[1].has_work] or servers[:1]
    busiest = sorted(working, key=lambda pair: -pair[1].overall.samples)[:_MAX_SERVERS]
    sections = [_section(run, measured, server, report.gpus) for measured, server in busiest]
    sections = sections or [_Section("No server", "", {}, None, [], [])]
    if len(working) > len(busiest):
        more = f"{sections[-1].note} These are the {len(busiest)} busiest of {len(working)} servers."
        sections[-1] = sections[-1]._replace(note=more)
    sections[0] = sections[0]._replace(note=f"{report.period_words} {sections[0].note}".strip())
    heights = [height for section in sections for height in section.heights]
    figure = canvas.new_figure(sum(heights))
    parts = iter(figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0])
    for section in sections:
        _draw_section([next(parts) for _ in section.heights], section)
    return figure
