"""What a launch ran on, in words: its model, its server's setup and its GPUs, and what sets it apart."""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Literal

from llmtop import units
from llmtop.figures.dates import shown_start
from llmtop.figures.gpu import GpuFigures, gpus_used
from llmtop.figures.launch import LaunchFigures
from llmtop.host_words import allowance, memory_words
from llmtop.model.launches.setup import as_flags, differing, differing_flags
from llmtop.reports.document import Table
from llmtop.units import UNKNOWN, fixed
from llmtop_parsers.engines import ENGINES
from llmtop_parsers.events import EngineName

RigRow = Literal[
    "Model",
    "Engine",
    "Build",
    "Slots",
    "Context per slot",
    "Drafter",
    "Weights",
    "Layers on GPU",
    "GPU",
    "Driver",
    "Power limit",
    "Default limit",
    "CPU",
]
# How a row reads in a label, unless it reads well alone.
_WORDS: dict[RigRow, str] = {
    "Build": "build {}",
    "Drafter": "drafter {}",
    "Slots": "slots {}",
    "Context per slot": "context {}",
    "Weights": "{} of weights",
    "Layers on GPU": "{} layers on GPU",
    "Driver": "driver {}",
}
# The rows that can tell one server's launches apart, each with the flags that would only repeat it.
_LABEL_ROWS: dict[RigRow, set[str]] = {
    "Model": {"--model"},
    "Build": set(),
    "Drafter": {"--spec-type", "--spec-draft-n-max"},
    "Slots": {"--parallel"},
    "Context per slot": {"--ctx-size"},
    "Layers on GPU": {"--n-gpu-layers"},
    "CPU": set(),
}
_SHARED_CACHE = "--kv-unified"


def _gpu_names(gpus: Sequence[GpuFigures]) -> str:
    names = [gpu.name or "unnamed" for gpu in gpus]
    return ", ".join(
        f"{names.count(name)} × {name}" if names.count(name) > 1 else name for name in dict.fromkeys(names)
    )


def _watts(limits: Iterable[float | None]) -> str:
    return ", ".join(dict.fromkeys(fixed(limit, unit=" W") for limit in limits))


def _power_limits(limits: Sequence[int], gpus: Sequence[GpuFigures]) -> str:
    """Words the `limits` that held while it worked, summed over its cards. A card's own is only the last one read."""
    if len(limits) > 1:
        return f"{limits[0]} to {limits[-1]} W"
    if limits and limits[0] != round(sum(gpu.power_limit_w or 0 for gpu in gpus)):
        return fixed(limits[0], unit=" W in all" if len(gpus) > 1 else " W")
    return _watts(gpu.power_limit_w for gpu in gpus)


def _drafter(figures: LaunchFigures) -> str:
    rig = figures.rig
    if rig.speculative:
        length = f", length {rig.draft_length}" if rig.draft_length else ""
        return (rig.drafter or "on") + length
    # Requests that completed with no drafts show that there is no drafter.
    totals = figures.totals
    return "off" if rig.speculative is False or (totals.completed and totals.draft_generated == 0) else UNKNOWN


def rig_rows(figures: LaunchFigures, all_gpus: Sequence[GpuFigures]) -> dict[RigRow, str]:
    """Returns each row as text. It is empty where it does not apply."""
    rig = figures.rig
    gpus = gpus_used(figures, all_gpus)
    offload = rig.offload
    return {
        "Model": figures.model or UNKNOWN,
        "Engine": figures.engine or UNKNOWN,
        "Build": rig.build or UNKNOWN,
        "Slots": fixed(rig.slots),
        "Context per slot": fixed(rig.slot_context),
        "Drafter": _drafter(figures),
        "Weights": units.size(rig.weights_bytes),
        "Layers on GPU": f"{offload.on_gpu} of {offload.total}" if offload and offload.unit == "layers" else "",
        "GPU": _gpu_names(gpus),
        "Driver": next((gpu.driver for gpu in gpus if gpu.driver), ""),
        "Power limit": _power_limits([row.power_limit_w for row in figures.by_power_limit], gpus),
        "Default limit": _watts(gpu.power_default_limit_w for gpu in gpus),
        "CPU": allowance(figures.host) if figures.host else "",
    }


def without_defaults(settings: Mapping[str, str], engine: EngineName | None) -> dict[str, str]:
    defaults = ENGINES[engine].logged_defaults if engine else {}
    return {flag: value for flag, value in settings.items() if defaults.get(flag) != value}


def _chosen_settings(figures: LaunchFigures) -> dict[str, str]:
    """Returns the settings that somebody chose, as far as that is known."""
    settings = figures.setup.given_settings
    if settings is None:
        # Of what a log states, these are only the other rows again.
        repeated = {_SHARED_CACHE}.union(*_LABEL_ROWS.values())
        settings = {flag: value for flag, value in figures.settings.items() if flag not in repeated}
        if settings.get("--threads-batch") == settings.get("--threads"):
            settings.pop("--threads-batch", None)
    chosen = without_defaults(settings, figures.engine)
    # Of a value that may be private only a hash is kept, which tells a reader nothing.
    return {flag: "…" if value.startswith("#") else value for flag, value in chosen.items()}


def _context(figures: LaunchFigures) -> str:
    rig = figures.rig
    words = [f"{rig.slot_context:,} tokens a request"] if rig.slot_context else []
    if rig.slots:
        is_shared = rig.slots > 1 and figures.settings.get(_SHARED_CACHE) == "on"
        words.append(units.plural(rig.slots, "slot") + (" that share one cache" if is_shared else ""))
    return ", ".join(words)


def rig_table(figures: LaunchFigures, all_gpus: Sequence[GpuFigures]) -> Table:
    """Returns what a reader needs to run it again, with the rows that belong together on one line."""
    rig = rig_rows(figures, all_gpus)
    known = known_rows(rig)
    host = figures.host

    def line(*rows: RigRow) -> str:
        return ", ".join(row_words(rig, rows))

    limit = known.get("Power limit")
    is_capped = limit and limit != known.get("Default limit")
    rows = {
        "Model": line("Model", "Weights", "Layers on GPU"),
        "Engine": line("Engine", "Build"),
        "Context": _context(figures),
        "Drafter": known.get("Drafter", "") if figures.rig.speculative else "",
        "GPU": line("GPU", "Driver") + (f", power limit {limit}" if is_capped else ""),
        "CPU": line("CPU") + (f"; it kept {units.cores(host.cpu_cores)} busy" if host and host.cpu_cores else ""),
        "RAM": memory_words(host) if host else "",
        "Settings": as_flags(_chosen_settings(figures)),
        "Started": shown_start(figures),
    }
    return Table("Rig", (), list(rows.items()))


def known_rows(rig: Mapping[RigRow, str]) -> dict[RigRow, str]:
    return {row: text for row, text in rig.items() if text not in ("", UNKNOWN)}


def differing_rows(launches: Sequence[LaunchFigures], rigs: Sequence[Mapping[RigRow, str]]) -> list[RigRow]:
    """Returns the rows that tell these launches apart. `rigs` has the rows of each."""
    found = differing([known_rows(rig) for rig in rigs])
    # `on` and `draft-mtp, length 2` may be one drafter, seen through two sources.
    drafters = [
        {"is off": rig["Drafter"] == "off", "name": launch.rig.drafter, "length": launch.rig.draft_length}
        for launch, rig in zip(launches, rigs, strict=True)
        if rig["Drafter"] != UNKNOWN
    ]
    return [row for row in rigs[0] if row in found and (row != "Drafter" or differing(drafters))]


def row_words(rig: Mapping[RigRow, str], rows: Iterable[RigRow]) -> list[str]:
    """Returns how those of the rows that are known read in a launch's label."""
    known = known_rows(rig)
    return [_WORDS.get(row, "{}").format(known[row]) for row in rows if row in known]


def launch_labels(launches: Sequence[LaunchFigures], all_gpus: Sequence[GpuFigures]) -> list[str]:
    """Returns what sets each launch apart from the others."""
    rigs = [rig_rows(launch, all_gpus) for launch in launches]
    differ = differing_rows(launches, rigs)
    rows = [row for row in _LABEL_ROWS if row in differ]
    offloads = filter(None, (launch.rig.offload for launch in launches))
    if "Model" in rows and all(offload.on_gpu == offload.total for offload in offloads):
        # The models differ in how many layers they have, and in nothing that was set.
        rows = [row for row in rows if row != "Layers on GPU"]
    flags = differing_flags([launch.setup for launch in launches]).keys()

    def labels(shown_flags: Container[str]) -> list[str]:
        found = []
        for launch, rig in zip(launches, rigs, strict=True):
            own = as_flags({flag: value for flag, value in launch.settings.items() if flag in shown_flags})
            unnamed = "unknown model" if "Model" in rows and launch.model is None else ""
            found.append(" · ".join(filter(None, [unnamed, *row_words(rig, rows), own])))
        return found

    short = labels(flags - {flag for row in rows for flag in _LABEL_ROWS[row]})
    full = labels(flags)
    return short if len(set(short)) == len(set(full)) else full
