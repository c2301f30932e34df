"""Runs of llama-bench side by side, row by row."""

import string
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from llmtop.errors import UserError
from llmtop.reports.data import SCHEMA, Data
from llmtop.reports.llama_bench import rows as bench_rows
from llmtop.reports.llama_bench.rows import Estimate
from llmtop.units import UNKNOWN, plural

_LABELS = string.ascii_uppercase
# Some formats leave these out, so their absence is no difference.
_NOT_ALWAYS_GIVEN = ("file", "threads", "ngl", "build", "cpu", "gpu", "is_tg_separate")

_Groups = dict[tuple[Hashable, ...], list[Data]]


class BenchSide(NamedTuple):
    name: str
    summary: Data

    @property
    def rows(self) -> list[Data]:
        rows: list[Data] = self.summary["bench"]["rows"]
        return rows


def _split(side: BenchSide) -> list[BenchSide]:
    """A paste with a table from before and one from after. A table ends where a test comes again, or with its build."""
    names = [name for name in bench_rows.setting_names(side.rows) if name != "build"]
    parts: list[list[Data]] = [[]]
    seen: set[tuple[Hashable, ...]] = set()
    for row in side.rows:
        key = bench_rows.identity(row, names)
        if key in seen or (seen and row["build"] != parts[-1][-1]["build"]):
            parts.append([])
            seen.clear()
        parts[-1].append(row)
        seen.add(key)
    if len(parts) == 1:
        return _split_by_setting(side)
    return [_part(side, f"table {number}", rows) for number, rows in enumerate(parts, 1)]


def _split_by_setting(side: BenchSide) -> list[BenchSide]:
    """One table that tries several values of a setting."""
    parts: dict[str, list[Data]] = {}
    for row in side.rows:
        parts.setdefault(row["label"], []).append(row)
    if len(parts) == 1:
        raise UserError(f"{side.name} holds one run of llama-bench; give another to compare it with")
    return [_part(side, label, rows) for label, rows in parts.items()]


def _part(side: BenchSide, name: str, rows: list[Data]) -> BenchSide:
    return BenchSide(f"{side.name}, {name}", side.summary | {"bench": side.summary["bench"] | {"rows": rows}})


def _matching_names(sides: Sequence[BenchSide]) -> list[str]:
    """A setting that is fixed in each run is what is being compared. One that varies in any run must match."""
    names = dict.fromkeys(name for side in sides for name in bench_rows.varying(side.rows))
    return [name for name in names if all(bench_rows.values_of(side.rows, name) for side in sides)]


def _groups(side: BenchSide, names: Sequence[str]) -> _Groups:
    """Rows that differ in a setting which the other run does not give get keys that match nothing."""
    own = [name for name in bench_rows.varying(side.rows) if name not in names]
    groups: _Groups = {}
    for row in side.rows:
        groups.setdefault(bench_rows.identity(row, [*names, *own]), []).append(row)
    return groups


def _gain_data(first: Estimate, other: Estimate | None) -> Data | None:
    if other is None:
        return None
    found = bench_rows.gain(first, other)
    return {"gain": found.value, "low": found.low, "high": found.high, "within_noise": found.within_noise}


def _matched_row(groups: Sequence[list[Data]], names: Sequence[str]) -> Data:
    first = bench_rows.estimate(groups[0])
    estimates = [bench_rows.estimate(rows) if rows else None for rows in groups]
    return {
        "test": groups[0][0]["test"],
        "label": bench_rows.label(groups[0][0], names),
        "values": [one and one.mean for one in estimates],
        "gains": [None, *(_gain_data(first, one) for one in estimates[1:])],
        "best": bench_rows.clear_best([one for one in estimates if one]) if all(estimates) else None,
    }


def _unmatched(label: str, side: BenchSide, groups: _Groups, names: Sequence[str], matched: _Groups) -> Iterator[Data]:
    shown = list(dict.fromkeys([*names, *bench_rows.varying(side.rows)]))
    for key, rows in groups.items():
        if key not in matched:
            row = {"run": label, "test": rows[0]["test"], "label": bench_rows.label(rows[0], shown)}
            yield row | {"tokens_per_s": bench_rows.estimate(rows).mean}


def _differences(sides: Sequence[BenchSide], matching: Sequence[str]) -> dict[str, list[str]]:
    differences = {}
    for name in bench_rows.setting_names([row for side in sides for row in side.rows]):
        values = [", ".join(sorted(bench_rows.values_of(side.rows, name))) for side in sides]
        compared = set(values) - {""} if name in _NOT_ALWAYS_GIVEN else set(values)
        if name not in matching and len(compared) > 1:
            differences[name] = [value or UNKNOWN for value in values]
    return differences


def _span(gains: Sequence[Data]) -> str:
    changes = dict.fromkeys(f"{pick(found['gain'] for found in gains) - 1:+.1%}" for pick in (min, max))
    return f"{plural(len(gains), 'test')} ({' to '.join(changes)})"


def _verdict(label: str, gains: Sequence[Data]) -> str:
    kinds = {
        "is faster in": [found for found in gains if found["within_noise"] is False and found["gain"] > 1],
        "is slower in": [found for found in gains if found["within_noise"] is False and found["gain"] < 1],
        "cannot be told from noise in": [found for found in gains if found["within_noise"]],
        "has no repeats to judge by in": [found for found in gains if found["within_noise"] is None],
    }
    parts = [f"{words} {_span(found)}" for words, found in kinds.items() if found]
    return f"Against A, {label} {'; '.join(parts)}." if parts else f"{label} has no test in common with A."


def _best(rows: Sequence[Data], count: int) -> int | None:
    """The run that clearly wins some test, where no other run clearly wins one or beats it in one."""
    winners = {row["best"] for row in rows} - {None}
    if len(winners) != 1:
        return None
    winner: int = winners.pop()
    for row in rows:
        clear = [found["gain"] if found and found["within_noise"] is False else 1.0 for found in row["gains"]]
        if any(clear[winner] < clear[other] and 1.0 in (clear[winner], clear[other]) for other in range(count)):
            return None
    return winner


def _warnings(label: str, side: BenchSide, groups: _Groups) -> Iterator[str]:
    yield from (f"{label}: {notice}" for notice in side.summary["notices"])
    if side.summary["bench"]["spoiled"]:
        yield f"{label}: {side.summary['bench']['gpu_verdict']}"
    if repeated := len([rows for rows in groups.values() if len(rows) > 1]):
        yield f"{label} has {plural(repeated, 'test')} more than once, with the same settings; each time is one sample."


def _drift_warning(sides: Sequence[BenchSide], rows: Sequence[Data]) -> list[str]:
    is_clear = any(found and found["within_noise"] is False for row in rows for found in row["gains"])
    if not is_clear or _differences(sides, ()):
        return []
    return ["The tables show no difference in build or settings. Unless something else changed, this may be drift."]


def _checked(given: Sequence[object]) -> list[BenchSide]:
    sides = [side for side in given if isinstance(side, BenchSide)]
    if len(sides) < len(given):
        raise UserError(
            f"{sides[0].name} is llama-bench's output, and cannot be set against a server's run: "
            "its rates leave out sampling, drafts and the queue"
        )
    sides = _split(sides[0]) if len(sides) == 1 else sides
    if len(sides) > len(_LABELS):
        raise UserError(f"that makes {len(sides)} runs, and compare takes {len(_LABELS)} at most; try llmtop report")
    return sides


def _run_data(label: str, side: BenchSide) -> Data:
    known = {name: bench_rows.values_of(side.rows, name) for name in ("model", "backend", "build", "gpu")}
    gpus = [gpu["name"] for gpu in side.summary["gpus"] if gpu["name"]]
    known["gpu"] = known["gpu"] or gpus
    return {
        "label": label,
        "name": side.name,
        **{name: ", ".join(values) or None for name, values in known.items()},
        "spoiled": side.summary["bench"]["spoiled"],
        "findings": side.summary["findings"],
    }


def compare(given: Sequence[object]) -> Data:
    """`given` are all the runs that were read, of which at least one is llama-bench's."""
    sides = _checked(given)
    names = _matching_names(sides)
    groups = [_groups(side, names) for side in sides]
    matched = {key: rows for key, rows in groups[0].items() if any(key in other for other in groups[1:])}
    if not matched:
        first, second = (" ".join(filter(None, [side.rows[0]["test"], side.rows[0]["label"]])) for side in sides[:2])
        raise UserError(f"the runs share no test with the same settings: A starts with {first}, and B with {second}")
    rows = [_matched_row([one.get(key, []) for one in groups], names) for key in matched]
    runs = list(zip(_LABELS, sides, groups, strict=False))
    gains = [[row["gains"][index] for row in rows if row["gains"][index]] for index in range(len(sides))]
    run_once = [found[0] for one in groups for key, found in one.items() if key in matched and len(found) == 1]
    return {
        "schema": SCHEMA,
        "runs": [_run_data(label, side) for label, side, _ in runs],
        "best": _best(rows, len(sides)),
        "verdicts": [_verdict(_LABELS[index], gains[index]) for index in range(1, len(sides))],
        "warnings": [text for run in runs for text in _warnings(*run)] + _drift_warning(sides, rows),
        "rig_differences": _differences(sides, names),
        "bench": {
            "rows": rows,
            "unmatched": [row for run in runs for row in _unmatched(*run, names, matched)],
            "repeats_assumed": bench_rows.assumes_repeats(run_once),
            "covers_drift": not run_once,
        },
    }


def below(comparison: Data, percent: float) -> list[str]:
    """The tests in which a run is under `percent` of the first's rate, by more than noise can explain."""
    return [
        f"{run['label']} runs {' '.join(filter(None, [row['test'], row['label']]))} "
        f"at {found['gain']:.1%} of A's rate, below {percent:g}%"
        for row in comparison["bench"]["rows"]
        for run, found in zip(comparison["runs"], row["gains"], strict=True)
        if found and 100 * found["gain"] < percent and not found["within_noise"]
    ]
