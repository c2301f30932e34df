"""Runs of llama-bench side by side, row by row."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from llmtop.comparison.sides import MAX_SIDES, letter
from llmtop.errors import UserError
from llmtop.figures import llama_bench
from llmtop.figures.llama_bench import BenchFigures, BenchTest
from llmtop.figures.stats import Gain, GainVerdict, gain, ranked
from llmtop.findings.reported import ReportedFinding
from llmtop.model.launches.setup import differing
from llmtop.reports.report import SCHEMA, Report
from llmtop.units import UNKNOWN, listed, plural
from llmtop_parsers.bench_row import Tool

# Some formats leave these out, so their absence is no difference.
_NOT_ALWAYS_GIVEN = ("file", "threads", "ngl", "build", "cpu", "gpu", "is_tg_separate")
_OUTCOMES: dict[str, tuple[GainVerdict, ...]] = {
    "is faster in": ("higher",),
    "is slower in": ("lower",),
    "cannot be told from noise in": ("level", "unsure"),
    "has too few repeats to judge by in": ("too few",),
}

_Groups = dict[tuple[Hashable, ...], list[BenchTest]]


class BenchSide(NamedTuple):
    name: str
    report: Report
    bench: BenchFigures
    # The user's own name for it, as in master=a.md.
    given_name: str = ""

    @property
    def rows(self) -> Sequence[BenchTest]:
        return self.bench.rows


class BenchRun(NamedTuple):
    label: str
    name: str
    model: str | None
    backend: str | None
    build: str | None
    gpu: str | None
    spoiled: bool | None
    findings: Sequence[ReportedFinding]
    tool: Tool = "llama-bench"
    given_name: str = ""

    @property
    def title(self) -> str:
        return self.given_name or self.label


class MatchedTest(NamedTuple):
    test: str
    label: str
    values: Sequence[float | None]
    gains: Sequence[Gain | None]
    best: int | None


class UnmatchedTest(NamedTuple):
    run: str
    test: str
    label: str
    tokens_per_s: float


class ComparedTests(NamedTuple):
    rows: Sequence[MatchedTest]
    unmatched: Sequence[UnmatchedTest]
    repeats_assumed: bool
    covers_drift: bool


@dataclass(frozen=True, kw_only=True)
class BenchComparison:
    """A comparison of llama-bench's runs. The JSON is this, field for key."""

    schema: int = SCHEMA
    runs: Sequence[BenchRun]
    best: int | None
    verdicts: Sequence[str]
    warnings: Sequence[str]
    rig_differences: Mapping[str, Sequence[str]]
    bench: ComparedTests


def _split(side: BenchSide) -> list[BenchSide]:
    """Splits a paste of tables from before and after. One ends where a test comes again, or with its build."""
    names = [name for name in llama_bench.setting_names(side.rows) if name != "build"]
    parts: list[list[BenchTest]] = [[]]
    seen: set[tuple[Hashable, ...]] = set()
    for row in side.rows:
        key = llama_bench.identity(row, names)
        if key in seen or (seen and row.build != parts[-1][-1].build):
            parts.append([])
            seen.clear()
        parts[-1].append(row)
        seen.add(key)
    if len(parts) == 1:
        return _split_by_setting(side)
    return [_part(side, f"table {number}", rows) for number, rows in enumerate(parts, 1)]


def _split_by_setting(side: BenchSide) -> list[BenchSide]:
    """Splits one table that tries several values of a setting."""
    parts: dict[str, list[BenchTest]] = {}
    for row in side.rows:
        parts.setdefault(row.label, []).append(row)
    if len(parts) == 1:
        raise UserError(f"{side.name} holds one run of {side.rows[0].tool}; give another to compare it with")
    return [_part(side, label, rows) for label, rows in parts.items()]


def _part(side: BenchSide, name: str, rows: list[BenchTest]) -> BenchSide:
    return BenchSide(f"{side.name}, {name}", side.report, side.bench._replace(rows=rows))


def _matching_names(sides: Sequence[BenchSide]) -> list[str]:
    """Returns the settings that rows must share to match: those that vary within a run."""
    names = dict.fromkeys(name for side in sides for name in llama_bench.varying(side.rows))
    return [name for name in names if all(llama_bench.values_of(side.rows, name) for side in sides)]


def _groups(side: BenchSide, names: Sequence[str]) -> _Groups:
    """Groups the repeats of each test. Rows that differ in a setting which the other run lacks match nothing."""
    own = [name for name in llama_bench.varying(side.rows) if name not in names]
    groups: _Groups = {}
    for row in side.rows:
        groups.setdefault(llama_bench.identity(row, [*names, *own]), []).append(row)
    return groups


def _matched_row(groups: Sequence[list[BenchTest]], names: Sequence[str]) -> MatchedTest:
    rates = [llama_bench.mean_rate(rows) if rows else None for rows in groups]
    return MatchedTest(
        test=groups[0][0].test,
        label=llama_bench.label(groups[0][0], names),
        values=[rate.value if rate else None for rate in rates],
        gains=[None, *(gain(rates[0], rate) for rate in rates[1:])],
        best=ranked(rates).best if all(rates) else None,
    )


def _unmatched(
    label: str, side: BenchSide, groups: _Groups, names: Sequence[str], matched: _Groups
) -> Iterator[UnmatchedTest]:
    shown = list(dict.fromkeys([*names, *llama_bench.varying(side.rows)]))
    for key, rows in groups.items():
        if key not in matched:
            yield UnmatchedTest(
                label, rows[0].test, llama_bench.label(rows[0], shown), llama_bench.mean_rate(rows).value
            )


def _differences(sides: Sequence[BenchSide], matching: Sequence[str]) -> dict[str, list[str]]:
    def value(side: BenchSide, name: str) -> str | None:
        return ", ".join(sorted(llama_bench.values_of(side.rows, name))) or (None if name in _NOT_ALWAYS_GIVEN else "")

    names = llama_bench.setting_names([row for side in sides for row in side.rows])
    found = differing([{name: value(side, name) for name in names if name not in matching} for side in sides])
    return {name: [value or UNKNOWN for value in values] for name, values in found.items()}


def _span(gains: Sequence[Gain]) -> str:
    changes = dict.fromkeys(f"{pick(found.value for found in gains) - 1:+.1%}" for pick in (min, max))
    return f"{plural(len(gains), 'test')} ({' to '.join(changes)})"


def _verdict(first: str, label: str, gains: Sequence[Gain]) -> str:
    kinds = {words: [found for found in gains if found.verdict in verdicts] for words, verdicts in _OUTCOMES.items()}
    parts = [f"{words} {_span(found)}" for words, found in kinds.items() if found]
    return f"Against {first}, {label} {'; '.join(parts)}." if parts else f"{label} has no test in common with {first}."


def _best(rows: Sequence[MatchedTest], count: int) -> int | None:
    """The run that clearly wins some test, where no other run clearly wins one or beats it in one."""
    winners = {row.best for row in rows if row.best is not None}
    if len(winners) != 1:
        return None
    winner = winners.pop()
    for row in rows:
        clear = [found.value if found and found.is_real else 1.0 for found in row.gains]
        if any(clear[winner] < clear[other] and 1.0 in (clear[winner], clear[other]) for other in range(count)):
            return None
    return winner


def _warnings(label: str, side: BenchSide, groups: _Groups) -> Iterator[str]:
    yield from (f"{label}: {notice}" for notice in side.report.notices)
    if side.bench.spoiled:
        yield f"{label}: {side.bench.gpu_verdict}"
    if repeated := len([rows for rows in groups.values() if len(rows) > 1]):
        yield f"{label} has {plural(repeated, 'test')} more than once, with the same settings; each time is one sample."


def _doubts(sides: Sequence[BenchSide], rows: Sequence[MatchedTest]) -> list[str]:
    """Says what else than a change of setup may explain the differences."""
    if len({frozenset(row.tool for row in side.rows) for side in sides}) > 1:
        tools = listed(sorted({row.tool for side in sides for row in side.rows}))
        return [f"The runs are of {tools}, which do not time the same work."]
    is_clear = any(found and found.is_real for row in rows for found in row.gains)
    if not is_clear or _differences(sides, ()):
        return []
    if sides[0].rows[0].tool == "llama-benchy":
        return ["llama-benchy does not show the server's build or settings. If neither changed, this may be drift."]
    return ["The tables show no difference in build or settings. Unless something else changed, this may be drift."]


def _checked(given: Sequence[object]) -> list[BenchSide]:
    sides = [side for side in given if isinstance(side, BenchSide)]
    if len(sides) < len(given):
        tool = sides[0].rows[0].tool
        why = "are timed by the client" if tool == "llama-benchy" else "leave out sampling, drafts and the queue"
        raise UserError(
            f"{sides[0].name} is {tool}'s output, and cannot be set against a server's run: its rates {why}"
        )
    sides = _split(sides[0]) if len(sides) == 1 else sides
    if len(sides) > MAX_SIDES:
        raise UserError(f"that makes {len(sides)} runs, and compare takes {MAX_SIDES} at most; try llmtop report")
    return sides


def _run(label: str, side: BenchSide) -> BenchRun:
    def known(name: str) -> str | None:
        return ", ".join(llama_bench.values_of(side.rows, name)) or None

    gpu = known("gpu") or ", ".join(gpu.name for gpu in side.report.gpus if gpu.name) or None
    return BenchRun(
        label,
        side.name,
        known("model"),
        known("backend"),
        known("build"),
        gpu,
        side.bench.spoiled,
        side.report.findings,
        side.rows[0].tool,
        side.given_name,
    )


def compare(given: Sequence[object]) -> BenchComparison:
    """Compares all the runs that were read, of which at least one is llama-bench's."""
    sides = _checked(given)
    names = _matching_names(sides)
    groups = [_groups(side, names) for side in sides]
    matched = {key: rows for key, rows in groups[0].items() if any(key in other for other in groups[1:])}
    if not matched:
        first, second = (" ".join(filter(None, [side.rows[0].test, side.rows[0].label])) for side in sides[:2])
        raise UserError(f"the runs share no test with the same settings: A starts with {first}, and B with {second}")
    rows = [_matched_row([one.get(key, []) for one in groups], names) for key in matched]
    runs = [(letter(index), side, groups[index]) for index, side in enumerate(sides)]
    gains = [[found for row in rows if (found := row.gains[index])] for index in range(len(sides))]
    run_once = [found[0] for one in groups for key, found in one.items() if key in matched and len(found) == 1]
    titles = [side.given_name or label for label, side, _ in runs]
    return BenchComparison(
        runs=[_run(label, side) for label, side, _ in runs],
        best=_best(rows, len(sides)),
        verdicts=[_verdict(titles[0], titles[index], gains[index]) for index in range(1, len(sides))],
        warnings=[
            *(text for run in zip(titles, sides, groups, strict=True) for text in _warnings(*run)),
            *_doubts(sides, rows),
        ],
        rig_differences=_differences(sides, names),
        bench=ComparedTests(
            rows=rows,
            unmatched=[row for run in runs for row in _unmatched(*run, names, matched)],
            repeats_assumed=llama_bench.assumes_repeats(run_once),
            covers_drift=not run_once,
        ),
    )
