"""A server's launches as one table, each labelled by what sets it apart."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from llmtop.figures.dates import Start, shown_start
from llmtop.reports.data import Data
from llmtop.reports.document import Block, Sentence, Table
from llmtop.units import UNKNOWN, fixed, percent, plural, rate

_MAX_ROWS = 30
_MAX_RANGES = 4
# The rig's rows that can tell launches apart: how each reads in a label, and the flags that would only repeat it.
_RIG_LABELS = {
    "Model": ("{}", {"--model"}),
    "Build": ("build {}", set()),
    "Drafter": ("drafter {}", {"--spec-type", "--spec-draft-n-max", "--draft-max"}),
    "Slots": ("slots {}", {"--parallel"}),
    "Context per slot": ("context {}", {"--ctx-size"}),
    "Layers on GPU": ("{} layers on GPU", {"--gpu-layers", "--n-gpu-layers"}),
}
_FIGURES = ["completed", "tokens", "tok/s", "steps/s", "tok/step", "acceptance", "prefill tok/s"]


def counted(totals: Data, key: str, *, estimated: bool = False) -> str:
    text = fixed(totals[key], estimated=estimated)
    return f"≥{text}" if totals["is_lower_bound"] and totals[key] is not None else text


def generated(totals: Data) -> str:
    if totals["generated_tokens_estimate"] is None:
        return counted(totals, "generated_tokens")
    return counted(totals, "generated_tokens_estimate", estimated=True)


def as_flags(settings: Mapping[str, str]) -> str:
    return " ".join(f"{flag} {value}".rstrip() for flag, value in settings.items())


def labels(launches: Sequence[Data], rigs: Sequence[Mapping[str, str]]) -> list[str]:
    """What differs between the launches, for each of them. `rigs` has the rows of each one's rig table."""
    rows = [row for row in _RIG_LABELS if len({rig[row] for rig in rigs} - {"", UNKNOWN}) > 1]
    settings = [launch["settings"] for launch in launches]
    flags = dict.fromkeys(flag for one in settings for flag in one)
    differing = [flag for flag in flags if len({one.get(flag) for one in settings}) > 1]

    def describe(rig: Mapping[str, str], given: Mapping[str, str], shown_flags: Sequence[str]) -> str:
        parts = [_RIG_LABELS[row][0].format(rig[row]) for row in rows if rig[row] not in ("", UNKNOWN)]
        parts.append(as_flags({flag: given[flag] for flag in shown_flags if flag in given}))
        return " · ".join(filter(None, parts))

    repeats = {flag for row in rows for flag in _RIG_LABELS[row][1]}
    pairs = list(zip(rigs, settings, strict=True))
    short = [describe(rig, given, [flag for flag in differing if flag not in repeats]) for rig, given in pairs]
    full = [describe(rig, given, differing) for rig, given in pairs]
    return short if len(set(short)) == len(set(full)) else full


def numbers(server: Data, indices: Sequence[int]) -> str:
    """As in `1–3, 7`. People count launches from 1."""
    first = server["launches_left_out"] + 1
    ranges = []
    for _, run in groupby(enumerate(indices), key=lambda pair: pair[1] - pair[0]):
        members = [first + index for _, index in run]
        ranges.append(f"{members[0]}–{members[-1]}" if len(members) > 1 else str(members[0]))
    if len(ranges) > _MAX_RANGES:
        return f"{ranges[0]}, {ranges[1]} … {ranges[-1]} ({len(indices):,} in all)"
    return ", ".join(ranges)


def _row(number: str, label: str, figures: Data) -> list[str]:
    if not figures["has_work"]:
        return [
            number,
            shown_start(Start(figures["started_at"], figures["time_of_day"])),
            " · ".join(filter(None, [label, "no work"])),
            *[""] * len(_FIGURES),
        ]
    totals = figures["totals"]
    overall = figures["overall"]
    estimated = overall["is_estimate"]
    # Without drafts, a step is a token.
    drafts = figures["rig"]["speculative"]
    return [
        number,
        shown_start(Start(figures["started_at"], figures["time_of_day"])),
        label,
        counted(totals, "completed"),
        generated(totals),
        rate(overall["decode_tps"], estimated),
        rate(overall["steps_per_s"] if drafts else None, estimated),
        fixed(overall["tokens_per_step"] if drafts else None, 2, estimated=estimated),
        percent(overall["acceptance"], places=1),
        rate(overall["prefill_tps"]),
    ]


def blocks(server: Data, launch_labels: Sequence[str]) -> Iterator[Block]:
    """A row for each launch or, where they are too many to read, for each setup."""
    launches = server["launches"]
    title = plural(len(launches), "launch")
    if server["launches_left_out"]:
        title = f"The last {title} of {len(launches) + server['launches_left_out']:,}"
    if len(launches) <= _MAX_ROWS:
        rows = [_row(numbers(server, [index]), launch_labels[index], launch) for index, launch in enumerate(launches)]
    else:
        title += ", with like ones together"
        rows = [
            _row(numbers(server, setup["launches"]), launch_labels[setup["launches"][-1]], setup)
            for setup in server["setups"][-_MAX_ROWS:]
        ]
    yield Table(title, ["launch", "started", "", *_FIGURES], rows, text_columns=3)
    if len(launches) > _MAX_ROWS:
        listed = sum(len(setup["launches"]) for setup in server["setups"][-_MAX_ROWS:])
        if others := len(launches) - listed:
            yield Sentence(f"Not listed: {plural(others, 'launch')}. --format json has each one.", "note")
