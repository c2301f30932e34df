"""A sweep along a ladder: one line for each setup, with its gain at each rung."""

import math

from matplotlib.axes import Axes

from llmtop.comparison.ladder import Ladder, depth_words, unit_of
from llmtop.comparison.verdicts import change
from llmtop.plots import canvas

_DASHES = ("-", "--", ":", "-.")


def draw(axes: Axes, ladder: Ladder) -> None:
    places = range(len(ladder.levels))
    for number, line in enumerate(ladder.lines):
        colour = canvas.colour(line.run)
        dash = _DASHES[sum(one.run == line.run for one in ladder.lines[:number]) % len(_DASHES)]
        values = [math.nan if rung.value is None else rung.value for rung in line.rungs]
        axes.plot(places, values, color=colour, linestyle=dash, marker="o", label=canvas.plain(line.name))
        for place, (value, gain) in zip(places, line.rungs, strict=True):
            if value and gain and gain.is_real:
                above = 7 if gain.value > 1 else -14
                text = change(gain.value)
                axes.annotate(text, (place, value), (0, above), textcoords="offset points", ha="center", color=colour)
    axes.set_xticks(places, [depth_words(level) if ladder.axis == "depth" else str(level) for level in ladder.levels])
    axes.set_xlim(-0.3, len(places) - 0.7)
    axes.set_xlabel("depth, tokens" if ladder.axis == "depth" else "streams")
    canvas.from_zero(axes, unit_of(ladder.figure))
    if len(ladder.lines) > 1:
        # Given by hand, since a name that starts with _ would be left out.
        axes.legend(
            axes.lines, [canvas.plain(line.name) for line in ladder.lines], loc="upper left", bbox_to_anchor=(1, 1)
        )
