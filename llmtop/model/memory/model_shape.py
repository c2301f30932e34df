"""The sizes of a loaded model: what a step reads, and what a token of context costs."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

# Bytes for one value of each type that a KV cache may have. The quantised ones come in blocks of 32.
CACHE_TYPE_BYTES = {
    "f32": 4.0,
    "f16": 2.0,
    "bf16": 2.0,
    "q8_0": 34 / 32,
    "q6_0": 26 / 32,
    "q5_1": 24 / 32,
    "q5_0": 22 / 32,
    "q4_1": 20 / 32,
    "q4_0": 18 / 32,
    "iq4_nl": 18 / 32,
}


class Cache(NamedTuple):
    """The KV cache of a group of layers. `keys` and `values` count what one token adds to all of them."""

    keys: int
    values: int
    type_k: str = "f16"
    type_v: str = "f16"
    # A step looks back over at most this many tokens.
    window: int | None = None
    # False where it holds only its window, whatever the size of the context.
    grows: bool = True
    # A drafter's cache takes memory, but has types of its own, and the target's step does not read it.
    is_draft: bool = False

    def bytes_per_token(self, type_k: str | None = None, type_v: str | None = None) -> float:
        if self.is_draft:
            type_k = None
            type_v = None
        key_bytes = self.keys * CACHE_TYPE_BYTES[type_k or self.type_k]
        return key_bytes + self.values * CACHE_TYPE_BYTES[type_v or self.type_v]


@dataclass(frozen=True, slots=True)
class ModelShape:
    """The bytes of a model's weights and caches.

    Where a figure of a step is uncertain it is too low, so that a rate worked out from it is an upper bound.
    """

    source: Literal["header", "log"]
    weights_bytes: int | None
    # Without an embedding table that is only looked up, and with only the active experts.
    weights_read_per_step: int | None
    # None if it is not known where the weights are. An embedding table that is only looked up does not count.
    cpu_weights_bytes: int | None = None
    # None for an architecture whose cache we cannot work out.
    caches: tuple[Cache, ...] | None = None
    # There is a drafter, and the size of its cache is unknown.
    lacks_draft_cache: bool = False

    def kv_bytes_per_token(self, type_k: str | None = None, type_v: str | None = None) -> int | None:
        """Returns the memory that one more token of `-c` takes, by default at the launch's own cache types."""
        has_unknown_type = any(name and name not in CACHE_TYPE_BYTES for name in (type_k, type_v))
        if self.caches is None or self.lacks_draft_cache or has_unknown_type:
            return None
        return round(sum(cache.bytes_per_token(type_k, type_v) for cache in self.caches if cache.grows))

    def kv_bytes_at(self, depth: float) -> int | None:
        """Returns what a step reads of the cache, in a context of `depth` tokens."""
        if self.caches is None:
            return None
        read = (cache for cache in self.caches if not cache.is_draft)
        return round(sum(cache.bytes_per_token() * min(depth, cache.window or depth) for cache in read))
