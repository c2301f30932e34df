"""Running text that several listings share."""

from llmtop_widgets.lines import Line, Span, fit, width_of, wrapped

# Longer lines are hard to read, however wide the terminal is.
_MEASURE = 140


def paragraph(text: str, role: str, width: int, indent: str = "") -> list[Line]:
    return wrapped(text, role, min(width, _MEASURE), indent)


def hanging(lead: Line, text: str, role: str, width: int) -> list[Line]:
    """`text` after `lead`, wrapped so that its lines start under one another."""
    indent = width_of(lead)
    first, *others = wrapped(text, role, width - indent) or [[]]
    return [[*lead, *first], *([(" " * indent, "text"), *line] for line in others)]


def labelled(label: Span, text: str, role: str, width: int) -> list[Line]:
    return hanging([label], text, role, min(width, _MEASURE))


def chosen(line: Line, width: int) -> Line:
    return [(text, f"{role} on selected") for text, role in fit(line, width)]


def rule(text: str, width: int) -> Line:
    return [("── ", "faint"), (text, "dim"), (" " + "─" * (width - width_of([(text, "")]) - 4), "faint")]
