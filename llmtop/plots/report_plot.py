"""A report's plot: for each server, its timeline and its rate by depth."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D

from llmtop.figures.dates import shown_start, start_of
from llmtop.findings.finding import Finding
from llmtop.model.server import Server
from llmtop.plots import canvas, depth, timeline
from llmtop.plots.samples import Samples, samples_of
from llmtop.plots.timeline import Event, Panel, Timeline
from llmtop.reports.data import Data, reported_servers
from llmtop.reports.period_data import period_words
from llmtop.reports.tables import launches as launch_table
from llmtop.reports.tables.rig import launch_labels, rig_rows
from llmtop.run import Run
from llmtop.units import UNKNOWN, plural

_MAX_SERVERS = 4
_DEPTH_IN = 2.9
# For the title, the axis's label and the note.
_MARGINS_IN = 1.3
_LEGEND_ROW_IN = 0.2


class _Section(NamedTuple):
    title: str
    note: str
    # What each colour stands for, where there are several.
    legend: dict[str, str]
    timeline: Timeline | None
    panels: Sequence[Panel]
    curves: Sequence[depth.Curve]

    @property
    def heights(self) -> list[float]:
        top = _MARGINS_IN + sum(panel.height_in for panel in self.panels) + _LEGEND_ROW_IN * len(self.legend)
        return [top, _DEPTH_IN] if self.curves else [top]


def _launch_event(time: float, number: int) -> Event:
    return Event(time, f"launch {number}", str(number), "dashed")


def _clock_at(start: float, server: Server, samples: Samples) -> str:
    """The first request may have begun before the clock could be read."""
    first = samples.all[0]
    moment = server.launches[first.launch].moment(first.end)
    return shown_start(start_of(moment and moment._replace(seconds=moment.seconds - (first.end - start))))


def _launch_starts(server: Server, data: Data, samples: Samples) -> list[Event]:
    """Of all but the first."""
    first = data["launches_left_out"] + 1
    if samples.has_times:
        later = list(enumerate(server.launches, first))[1:]
        return [_launch_event(launch.began, number) for number, launch in later if launch.began is not None]
    firsts = [two for one, two in pairwise(samples.all) if one.launch != two.launch]
    return [_launch_event(sample.start - 0.5, first + sample.launch) for sample in firsts]


def _timeline(run: Run, server: Server, data: Data, findings: Sequence[Finding]) -> Timeline | None:
    samples = samples_of(server, data)
    if not samples.all:
        return None
    start = min(sample.start for sample in samples.all)
    end = max(sample.end for sample in samples.all)
    launches = _launch_starts(server, data, samples)
    if not samples.has_times:
        return Timeline(samples, start, end, "", launches, (), ())
    # A crash or a restart may come after the last request.
    end = max([end, *(finding.spans[-1][0] for finding in findings), *(launch.time for launch in launches)])
    if len(server.requests) != server.requests.maxlen:
        # So that the mark which names the first requests is in sight.
        earlier = [mark.time for mark in run.session.marks if (server.first_time or 0.0) <= mark.time < start]
        start = min([start, *earlier[-1:], *(finding.spans[0][1] or start for finding in findings)])
    marks = [Event(mark.time, mark.label, mark.label, "dotted") for mark in run.session.marks]
    return Timeline(
        samples,
        start,
        end,
        _clock_at(start, server, samples),
        sorted(event for event in (*launches, *marks) if start <= event.time <= end),
        findings,
        [gpu for gpu in run.session.gpus_of(server) if gpu.history.power],
    )


def _title(data: Data, gpus: Sequence[Data]) -> str:
    """What all of its setups have in common."""
    rigs = [rig_rows(setup, gpus) for setup in data["setups"] or [data]]
    models = {rig["Model"] for rig in rigs} - {UNKNOWN}
    parts = [plural(len(models), "model")] if len(models) > 1 else [canvas.plain(model, 50) for model in models]
    parts.append(data["engine"])
    for row, words in (("Build", "build {}"), ("GPU", "{}")):
        if len({rig[row] for rig in rigs}) == 1 and rigs[0][row] not in ("", UNKNOWN):
            parts.append(words.format(rigs[0][row]))
    return " · ".join(parts)


def _legend(data: Data, gpus: Sequence[Data]) -> dict[str, str]:
    """Colours repeat after a while, and then stand for the latest setup that has them."""
    if len(data["setups"]) < 2:
        return {}
    labels = launch_labels(data, gpus)
    legend = {}
    for index, setup in list(enumerate(data["setups"]))[-len(canvas.COLOURS) :]:
        parts = [f"launch {launch_table.numbers(data, setup['launches'])}", labels[setup["launches"][-1]]]
        legend[canvas.colour(index)] = canvas.plain(": ".join(filter(None, parts)), 120)
    return legend


def _note(server: Server, data: Data, found: Timeline | None, findings: Sequence[Finding]) -> str:
    if found is None:
        return ""
    parts = ["Each dot is a request." if found.samples.are_requests else "Each dot is an interval."]
    if server.log_totals.requests > len(server.requests):
        parts.append(f"Only the last {len(server.requests):,} are shown.")
    if len(server.launches) > 1 and found.samples.has_times and not found.started:
        parts.append("The log does not tell the time between launches.")
    if len(data["setups"]) > len(canvas.COLOURS):
        parts.append("Colours repeat; the key has the last setups.")
    if findings and not found.findings:
        parts.append(f"Findings: {', '.join(dict.fromkeys(finding.worst.kind for finding in findings))}.")
    elif findings:
        parts.append("Findings are red if critical, orange for a warning, and grey for a note.")
    return " ".join(parts)


def _section(run: Run, server: Server, data: Data, gpus: Sequence[Data]) -> _Section:
    cards = run.session.gpus_of(server)
    findings = run.tracker.findings([server, *cards])
    found = _timeline(run, server, data, findings)
    return _Section(
        _title(data, gpus),
        _note(server, data, found, findings),
        _legend(data, gpus),
        found,
        timeline.panels(found) if found else [],
        depth.curves(server, data, cards),
    )


def _draw_section(parts: Sequence[SubFigure], section: _Section) -> None:
    top = parts[0]
    canvas.add_title(top, section.title, section.note)
    if section.timeline and section.panels:
        first = timeline.draw(top, section.timeline, section.panels)
        keys = [Line2D([], [], color=ink, marker="o", linewidth=0, label=text) for ink, text in section.legend.items()]
        if keys:
            first.legend(handles=keys, loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0, handletextpad=0.2)
    else:
        canvas.say_empty(top.subplots(), "No request or interval has a decode rate to draw.")
    if section.curves:
        depth.draw(parts[1].subplots(), section.curves)


def draw(run: Run, summary: Data) -> Figure:
    servers = list(zip(reported_servers(run.session), summary["servers"], strict=True))
    working = [pair for pair in servers if pair[1]["has_work"]] or servers[:1]
    busiest = sorted(working, key=lambda pair: -pair[1]["overall"]["samples"])[:_MAX_SERVERS]
    sections = [_section(run, server, data, summary["gpus"]) for server, data in busiest]
    sections = sections or [_Section("No server", "", {}, None, [], [])]
    if len(working) > len(busiest):
        more = f"{sections[-1].note} These are the {len(busiest)} busiest of {len(working)} servers."
        sections[-1] = sections[-1]._replace(note=more)
    sections[0] = sections[0]._replace(note=f"{period_words(summary)} {sections[0].note}".strip())
    heights = [height for section in sections for height in section.heights]
    figure = canvas.new_figure(sum(heights))
    parts = iter(figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0])
    for section in sections:
        _draw_section([next(parts) for _ in section.heights], section)
    return figure
