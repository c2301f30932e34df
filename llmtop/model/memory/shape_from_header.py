"""Works out a model's shape from its file's header and the launch's flags, or else from its log."""

import re
from collections.abc import Mapping

from llmtop.model.launches.loaded_model import LoadedModel
from llmtop.model.memory.logged_sizes import LoggedSizes
from llmtop.model.memory.model_shape import CACHE_TYPE_BYTES, Cache, ModelShape
from llmtop.records import ModelHeader

# A log rounds the size of the weights, and a file pads them.
_SIZE_TOLERANCE = 0.01
# An MTP head's cache had the target's types in the first, and f16 in the second. Builds between them were not tried.
_LAST_BUILD_THAT_INHERITS = 9222
_FIRST_BUILD_WITH_F16 = 11669
_BUILD_NUMBER = re.compile(r"b?([0-9]{4,6})\b")


def shape_of(loaded: LoadedModel, header: ModelHeader | None) -> ModelShape | None:
    logged = loaded.logged
    weights_bytes = logged.weights_bytes or loaded.facts.weights_bytes
    # A file may have been replaced since the server loaded it.
    if header and (not weights_bytes or abs(header.weights_bytes - weights_bytes) <= _SIZE_TOLERANCE * weights_bytes):
        return _from_header(header, logged, loaded.settings, loaded.facts.build)
    if not weights_bytes:
        return None
    table_bytes = logged.table_bytes()
    on_cpu = None if table_bytes is None else _cpu_bytes(logged, weights_bytes, table_bytes, is_tied=False)
    return ModelShape("log", weights_bytes, logged.read_per_step(), on_cpu, logged.caches())


def _from_header(
    header: ModelHeader, logged: LoggedSizes, settings: Mapping[str, str], build: str | None
) -> ModelShape:
    # The log lists what was really allocated, a draft model's cache too.
    listed = logged.caches()
    has_draft_model = "--spec-draft-model" in settings or "--spec-draft-hf" in settings
    mtp_k = _mtp_type("k", settings, build)
    mtp_v = _mtp_type("v", settings, build)
    mtp_width = header.mtp if "mtp" in settings.get("--spec-type", "") else None
    mtp = Cache(*mtp_width, mtp_k, mtp_v, is_draft=True) if mtp_width and mtp_k and mtp_v else None
    lacks_mtp_cache = mtp_width is not None and mtp is None
    return ModelShape(
        source="header",
        weights_bytes=header.weights_bytes,
        weights_read_per_step=header.read_bytes or None,
        cpu_weights_bytes=_cpu_bytes(logged, header.weights_bytes, header.table_bytes, is_tied=header.is_tied),
        caches=listed or _caches(header, settings, mtp),
        lacks_draft_cache=(has_draft_model or lacks_mtp_cache) and not listed,
    )


def _cpu_bytes(logged: LoggedSizes, weights_bytes: int, table_bytes: int, *, is_tied: bool) -> int | None:
    if not logged.is_placed:
        return None
    not_on_gpu = weights_bytes - logged.gpu_bytes
    if not is_tied:
        not_on_gpu -= table_bytes
    if logged.gpu_bytes:
        not_on_gpu = min(not_on_gpu, logged.host_bytes - table_bytes)
    # What is left of a model that is all on the GPU is rounding.
    return not_on_gpu if not_on_gpu > _SIZE_TOLERANCE * weights_bytes else 0


def _mtp_type(half: str, settings: Mapping[str, str], build: str | None) -> str | None:
    """Returns the type of an MTP head's cache, where `half` is k or v. None if it cannot be known."""
    if given := settings.get(f"--spec-draft-type-{half}"):
        return given
    of_target = settings.get(f"--cache-type-{half}", "f16")
    number = _BUILD_NUMBER.match(build or "")
    if of_target == "f16" or (number and int(number[1]) >= _FIRST_BUILD_WITH_F16):
        return "f16"
    return of_target if number and int(number[1]) <= _LAST_BUILD_THAT_INHERITS else None


def _caches(header: ModelHeader, settings: Mapping[str, str], mtp: Cache | None) -> tuple[Cache, ...] | None:
    type_k = settings.get("--cache-type-k", "f16")
    type_v = settings.get("--cache-type-v", "f16")
    if header.full is None:
        return None
    caches = [Cache(*header.full, type_k, type_v)]
    if header.windowed and header.windowed.keys:
        grows = settings.get("--swa-full") == "on"
        caches.append(Cache(*header.windowed, type_k, type_v, header.window, grows))
    if mtp:
        caches.append(mtp)
    is_known = all({cache.type_k, cache.type_v} <= CACHE_TYPE_BYTES.keys() for cache in caches)
    return tuple(caches) if is_known else None
