"""The ceiling and what fits, as lines for the Decode and GPU panels."""

from collections.abc import Mapping

from llmtop import headroom, units
from llmtop.snapshot import ServerView
from llmtop_widgets.lines import Line, first_that_fits, wrapped

_LABEL_WIDTH = 14


def ceiling_summary(view: ServerView, width: int) -> Line:
    """Empty where there is no ceiling to tell of."""
    ceiling = view.ceiling
    if ceiling and ceiling.cpu_weights_bytes and ceiling.bandwidth:
        size = f"~{units.size(ceiling.cpu_weights_bytes)}", "text"
        return first_that_fits(width, [("bound by ", "dim"), size, (" on the CPU", "dim")], [size, (" on CPU", "dim")])
    if ceiling is None or not ceiling.steps_per_s:
        return []
    most = units.rate(ceiling.steps_per_s, estimated=True)
    if not ceiling.share:
        return [(f"ceiling {most} steps/s", "dim")]
    share = units.percent(ceiling.share, estimated=True), "text"
    wordings = (f" of the {most} steps/s ceiling", f" of ceiling {most}/s", " of ceiling")
    return first_that_fits(width, *([share, (words, "dim")] for words in wordings))


def _section(heading: str, rows: Mapping[str, str], remark: str, width: int) -> list[Line]:
    lines: list[Line] = [[], [(heading, "bold text")]]
    for label, text in rows.items():
        for number, row in enumerate(wrapped(text, "text", width - _LABEL_WIDTH)):
            lines.append([(("" if number else label).ljust(_LABEL_WIDTH), "dim"), *row])
    return lines + wrapped(remark, "dim", width)


def ceiling_lines(view: ServerView, width: int) -> list[Line]:
    has_ceiling = view.ceiling and view.ceiling.steps_per_s
    remark = "A bound, not a promise. Experts, drafts and small models stay well below." if has_ceiling else ""
    rows = headroom.ceiling_rows(view.ceiling, rate_is_estimate=bool(view.rates and view.rates.estimated))
    return _section("Is this speed normal?", rows, remark, width)


def fit_lines(view: ServerView, width: int) -> list[Line]:
    is_known = view.fit and view.fit.more_context is not None
    remark = "An estimate: compute buffers grow with the context too." if is_known else ""
    return _section("What else fits?", headroom.fit_rows(view.fit, view.engine), remark, width)
