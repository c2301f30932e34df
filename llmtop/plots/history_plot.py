"""The history's plot: each model's decode rate, launch by launch."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise

from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmtop.model.launches.setup import shared_settings
from llmtop.plots import canvas
from llmtop.reports.history import StoredLaunch

_MAX_MODELS = 6
_PANEL_IN = 2.2
# Two labels of builds need this share of the axis between them.
_LABEL_GAP = 0.1
# So that the axis is never marked in seconds.
_LEAST_MARGIN_DAYS = 10 / (24 * 60)


def _day(launch: StoredLaunch) -> float:
    """Returns a launch's place on the date axis: on the reader's clock, as the history's table has it."""
    when = datetime.fromisoformat(launch.listed_at or "").replace(tzinfo=None)
    return float(dates.date2num(when))  # type: ignore[no-untyped-call]


def _rate(launch: StoredLaunch) -> float:
    return launch.overall.decode_tps or 0.0


def _setup_labels(launches: Sequence[StoredLaunch]) -> list[str]:
    """For each launch, those of its settings that not all share."""
    shared = shared_settings(launch.settings for launch in launches)
    return [launch.flags_beyond(shared) for launch in launches]


def _draw_builds(axes: Axes, launches: Sequence[StoredLaunch], span: float) -> None:
    known = [launch for launch in launches if launch.build]
    changes = [after for before, after in pairwise(known) if before.build != after.build]
    labelled_at = float("-inf")
    for launch in [*known[:1], *changes]:
        day = _day(launch)
        axes.axvline(day, color=canvas.FAINT, linestyle=":", linewidth=0.9, zorder=1)
        if day - labelled_at >= _LABEL_GAP * span:
            labelled_at = day
            label = f"build {canvas.plain(str(launch.build), 16)}"
            place = axes.get_xaxis_transform()
            axes.annotate(label, (day, 0), (3, 4), place, "offset points", size=8, color=canvas.MUTED)


def _draw_model(axes: Axes, model: str, launches: Sequence[StoredLaunch], span: float) -> None:
    """Draws one model's rate, launch by launch. A line joins only launches with the same settings."""
    setups: dict[str, list[StoredLaunch]] = defaultdict(list)
    for label, launch in zip(_setup_labels(launches), launches, strict=True):
        setups[label].append(launch)
    newest_first = sorted(setups, key=lambda label: -_day(setups[label][-1]))
    lines = []
    for index, label in enumerate(newest_first):
        colour = canvas.colour(index) if index < len(canvas.COLOURS) else canvas.FAINT
        days = list(map(_day, setups[label]))
        lines += axes.plot(days, list(map(_rate, setups[label])), color=colour, marker="o", markersize=4, linewidth=1)
    if len(setups) > 1:
        labels = [canvas.wrapped(label or "no further flags", 30) for label in newest_first[: len(canvas.COLOURS)]]
        axes.legend(lines[: len(labels)], labels, loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)
    _draw_builds(axes, launches, span)
    axes.set_title(canvas.plain(model, 80))
    mark = "~" if any(launch.overall.is_estimate for launch in launches) else ""
    canvas.from_zero(axes, f"{mark}tok/s per stream")


def draw(listed: Sequence[StoredLaunch]) -> Figure:
    launches = sorted((one for one in listed if one.overall.decode_tps and one.listed_at), key=_day)
    by_model: dict[str, list[StoredLaunch]] = defaultdict(list)
    for launch in launches:
        by_model[launch.model or "unknown model"].append(launch)
    models = sorted(by_model, key=lambda model: -_day(by_model[model][-1]))[:_MAX_MODELS]
    note = "Each dot is a launch. Its rate also depends on its prompts and its concurrency."
    if len(models) < len(by_model):
        note += f" These are the last {len(models)} of {len(by_model):,} models; --model picks others."
    if len(launches) < len(listed):
        note += f" Left out for want of a decode rate: {len(listed) - len(launches):,}."
    figure = canvas.new_figure(1.0 + _PANEL_IN * max(1, len(models)))
    canvas.add_title(figure, "Decode rate, launch by launch", note)
    if not models:
        canvas.say_empty(figure.subplots(), "No launch has a decode rate.")
        return figure
    days = [_day(launch) for model in models for launch in by_model[model]]
    margin = max(0.04 * (max(days) - min(days)), _LEAST_MARGIN_DAYS)
    span = max(days) - min(days) + 2 * margin
    rows = figure.subplots(len(models), sharex=True, squeeze=False)[:, 0]
    for axes, model in zip(rows, models, strict=True):
        _draw_model(axes, model, by_model[model], span)
    rows[-1].set_xlim(min(days) - margin, max(days) + margin)
    locator = dates.AutoDateLocator()  # type: ignore[no-untyped-call]
    rows[-1].xaxis.set_major_locator(locator)
    rows[-1].xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    figure.align_ylabels(rows)
    return figure
