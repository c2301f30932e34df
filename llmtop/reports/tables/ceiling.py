"""A launch's ceiling and what else fits, as plain data and as a table."""

from typing import Any

from llmtop import headroom
from llmtop.figures.bandwidth import Bandwidth
from llmtop.figures.ceiling import Ceiling
from llmtop.figures.context_room import Fit
from llmtop.model.memory.model_shape import ModelShape
from llmtop.reports.document import Table

_Data = dict[str, Any]
_UNKNOWN = Ceiling(None, None, None, None, None, False, None, None)


def ceiling_data(shape: ModelShape | None, ceiling: Ceiling | None, fit: Fit | None) -> _Data:
    ceiling = ceiling or _UNKNOWN
    bandwidth = ceiling.bandwidth
    return {
        "model_file": {
            "weights_bytes": shape.weights_bytes if shape else None,
            "bytes_per_step": ceiling.bytes_per_step,
            "kv_bytes_per_token": shape.kv_bytes_per_token() if shape else None,
            "source": shape.source if shape else None,
        },
        "ceiling": {
            "steps_per_s": ceiling.steps_per_s,
            "share": ceiling.share,
            **ceiling._asdict(),
            "bandwidth": bandwidth._asdict() | {"cards": list(bandwidth.cards)} if bandwidth else None,
        },
        "fits": fit._asdict() if fit else None,
    }


def _ceiling(data: _Data) -> Ceiling:
    ceiling = Ceiling._make(data[name] for name in Ceiling._fields)
    return ceiling._replace(bandwidth=Bandwidth(**data["bandwidth"]) if data["bandwidth"] else None)


def ceiling_tables(figures: _Data) -> list[Table]:
    """A run with no GPU in sight has neither table."""
    ceiling = _ceiling(figures["ceiling"])
    tables = []
    if ceiling.bandwidth or ceiling.cpu_weights_bytes or figures["fits"]:
        rows = headroom.ceiling_rows(ceiling, rate_is_estimate=figures["overall"]["is_estimate"])
        tables.append(Table("Ceiling, from memory bandwidth", (), list(rows.items())))
    if figures["fits"]:
        rows = headroom.fit_rows(Fit(**figures["fits"]), figures["engine"])
        tables.append(Table("What fits", (), list(rows.items())))
    return tables
