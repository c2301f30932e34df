"""llama-server's read-only routes."""

from typing import Any

from llmtop_parsers import events as ev
from llmtop_parsers.builds import Builds, numbered
from llmtop_parsers.engines.llama_cpp import controls
from llmtop_parsers.engines.llama_cpp.flags import describe_child, harmless_arguments, harmless_preset
from llmtop_parsers.routes import Metrics, json_route, metrics_route, signed
from llmtop_parsers.text import model_name

_COUNTERS = {
    "generated": "llamacpp_tokens_predicted_total",
    "decode_seconds": "llamacpp_tokens_predicted_seconds_total",
    "prompt_processed": "llamacpp_prompt_tokens_total",
    "prompt_seconds": "llamacpp_prompt_seconds_total",
    "prompt_cached": "llamacpp_prompt_tokens_cached_total",
    "passes": "llamacpp_n_decode_total",
    "deepest": "llamacpp_n_tokens_max",
    "drafts": "llamacpp_spec_decode_num_drafts_total",
    "drafted": "llamacpp_spec_decode_num_draft_tokens_total",
    "accepted": "llamacpp_spec_decode_num_accepted_tokens_total",
    "running": "llamacpp_requests_processing",
    "queued": "llamacpp_requests_deferred",
    "kv_usage": "llamacpp_kv_cache_usage_ratio",
}
_BY_POSITION = "llamacpp_spec_decode_num_accepted_tokens_per_pos_total"


def _counters(metrics: Metrics) -> list[ev.Event]:
    totals: dict[str, Any] = {field: metrics.total(name) for field, name in _COUNTERS.items()}
    by_position = metrics.by_position(_BY_POSITION)
    return [ev.Counters(**totals, accepted_by_position=by_position)]


def _parallel(slots: int | None) -> ev.LaunchSettings | None:
    return (("--parallel", str(slots)),) if slots else None


def _slot(slot: dict[str, Any]) -> ev.SlotState:
    next_token = slot.get("next_token") or {}
    if isinstance(next_token, list):
        next_token = next_token[0]
    busy = slot.get("is_processing", slot.get("state", 0) != 0)
    generated = next_token.get("n_decoded")
    return ev.SlotState(
        slot=slot["id"],
        task=slot.get("id_task"),
        busy=busy,
        # During prefill, older builds still show the last task's count, with has_next_token off.
        decoding=busy and bool(generated) and next_token.get("has_next_token", True),
        generated=generated,
        context=slot.get("n_prompt_tokens"),
        processed=slot.get("n_prompt_tokens_processed"),
        cached=slot.get("n_prompt_tokens_cache"),
    )


def _builds_with(params: dict[str, Any]) -> Builds | None:
    """A slot's parameters changed along with the flags for drafts."""
    if "speculative.types" in params:
        return controls.WITH_NEW_DRAFT_FLAGS
    return controls.WITH_OLD_DRAFT_FLAGS if "speculative.n_max" in params else None


def _slots(slots: list[dict[str, Any]]) -> list[ev.Event]:
    first = slots[0]
    speculative = first.get("speculative")
    params: dict[str, Any] = next((slot["params"] for slot in slots if slot.get("params")), {})
    drafters = [name for name in params.get("speculative.types", "").split(",") if name not in ("", "none")]
    facts = ev.Facts(
        slots=len(slots),
        slot_context=first.get("n_ctx"),
        speculative=speculative,
        drafter="+".join(drafters) or None,
        draft_length=params.get("speculative.n_max") if speculative else None,
        # The rest of `params` belongs to a request, which may override the launch.
        settings=_parallel(len(slots)),
        builds=_builds_with(params),
    )
    early_build = isinstance(first.get("next_token"), dict)
    return [facts, ev.Slots(tuple(map(_slot, slots)), not (early_build and speculative))]


def _properties(props: dict[str, Any]) -> list[ev.Event]:
    if props.get("role") == "router":
        return [ev.Properties(router=True, sleeping=None)]
    path = props.get("model_path")
    build = props.get("build_info")
    # Sleep came soon after --fit.
    at_least = controls.WITH_FIT if "is_sleeping" in props else None
    facts = ev.Facts(
        model=path and model_name(path),
        # Builds made without git history all call themselves b1.
        build=build and build.removeprefix("b1-"),
        slots=props.get("total_slots"),
        slot_context=props.get("default_generation_settings", {}).get("n_ctx"),
        settings=_parallel(props.get("total_slots")),
        builds=numbered((build or "").partition("-")[0].removeprefix("b")) or at_least,
    )
    return [facts, ev.Properties(router=False, sleeping=props.get("is_sleeping"))]


def _models(models: dict[str, Any]) -> list[ev.Event]:
    metas = (model.get("meta", {}) for model in models["data"][:1])
    return [ev.Facts(weights_bytes=meta.get("size"), trained_context=meta.get("n_ctx_train")) for meta in metas]


def _children(models: dict[str, Any]) -> list[ev.Event]:
    children = []
    for model in models["data"]:
        status = model["status"]
        # The arguments repeat the preset, so they stand alone where there are any.
        args = status.get("args") or status.get("preset", [])
        children.append(describe_child(model["id"], status["value"], args, "llama.cpp"))
    return [ev.Children(tuple(children))]


_PROPS_SHAPE = {
    "role": str,
    "model_path": str,
    "build_info": str,
    "total_slots": int,
    "is_sleeping": bool,
    "default_generation_settings": {"n_ctx": int},
}
_STATUS_SHAPE = {"value": str, "args": harmless_arguments, "preset": harmless_preset}
_SLOT_SHAPE = {
    "id": int,
    "id_task": signed,
    "n_ctx": int,
    "state": int,
    "is_processing": bool,
    "speculative": bool,
    "n_prompt_tokens": int,
    "n_prompt_tokens_processed": int,
    "n_prompt_tokens_cache": int,
    "next_token": {"has_next_token": bool, "n_decoded": int},
    "params": {"speculative.types": str, "speculative.n_max": int},
}

PROPS = json_route("/props", _PROPS_SHAPE, _properties)
MODELS = json_route("/v1/models", {"data": {"meta": {"size": int, "n_ctx_train": int}}}, _models)._replace(static=True)
CHILDREN = json_route("/models", {"data": {"id": str, "status": _STATUS_SHAPE}}, _children)
METRICS = metrics_route([*_COUNTERS.values(), _BY_POSITION], _counters)._replace(
    wakes=True, fix="start llama-server with --metrics"
)
SLOTS = json_route("/slots", _SLOT_SHAPE, _slots)._replace(
    wakes=True, fix="start llama-server with --slots, and without --no-slots"
)
