"""What a run was made on: its model, its server's setup and its GPUs."""

from collections.abc import Sequence

from llmtop import units
from llmtop.reports.data import Data, gpus_used
from llmtop.reports.tables import launches as launch_table
from llmtop.units import UNKNOWN, fixed


def _gpu_names(gpus: Sequence[Data]) -> str:
    names = [gpu["name"] or "unnamed" for gpu in gpus]
    return ", ".join(
        f"{names.count(name)} × {name}" if names.count(name) > 1 else name for name in dict.fromkeys(names)
    )


def _watts(gpus: Sequence[Data], key: str) -> str:
    return ", ".join(dict.fromkeys(fixed(gpu[key], unit=" W") for gpu in gpus))


def _power_limits(limits: Sequence[int], gpus: Sequence[Data]) -> str:
    """`limits` held while it worked, and are sums over its cards. A card's own limit is only the last one read."""
    if len(limits) > 1:
        return f"{limits[0]} to {limits[-1]} W"
    if limits and limits[0] != round(sum(gpu["power_limit_w"] or 0 for gpu in gpus)):
        return fixed(limits[0], unit=" W in all" if len(gpus) > 1 else " W")
    return _watts(gpus, "power_limit_w")


def _drafter(figures: Data) -> str:
    rig = figures["rig"]
    if rig["speculative"]:
        length = f", length {rig['draft_length']}" if rig["draft_length"] else ""
        return (rig["drafter"] or "on") + length
    # Requests that completed with no drafts show that there is no drafter.
    totals = figures["totals"]
    return "off" if rig["speculative"] is False or (totals["completed"] and totals["draft_generated"] == 0) else UNKNOWN


def rig_rows(server: Data, all_gpus: Sequence[Data]) -> dict[str, str]:
    """`server` may also be one of its launches or setups, which have the same keys."""
    rig = server["rig"]
    gpus = gpus_used(server, all_gpus)
    offload = rig["offload"]
    in_layers = offload and offload["unit"] == "layers"
    limits = [row["power_limit_w"] for row in server["by_power_limit"]]
    return {
        "Model": server["model"] or UNKNOWN,
        "Engine": server["engine"],
        "Build": rig["build"] or UNKNOWN,
        "Slots": fixed(rig["slots"]),
        "Context per slot": fixed(rig["slot_context"]),
        "Drafter": _drafter(server),
        "Weights": units.size(rig["weights_bytes"]),
        "Layers on GPU": f"{offload['on_gpu']} of {offload['total']}" if in_layers else "",
        "GPU": _gpu_names(gpus),
        "Driver": next((gpu["driver"] for gpu in gpus if gpu["driver"]), ""),
        "Power limit": _power_limits(limits, gpus),
        "Default limit": _watts(gpus, "power_default_limit_w"),
    }


def launch_labels(server: Data, all_gpus: Sequence[Data]) -> list[str]:
    launches = server["launches"]
    return launch_table.labels(launches, [rig_rows(launch, all_gpus) for launch in launches])
