"""From a GGUF header to the few sizes that we keep, laid out as llama.cpp does it."""

import re

from llmtop.records import CacheWidth, ModelHeader
from llmtop.sources.model_file import MAX_LAYERS, Gguf, HeaderError

# Each attention layer of these caches its keys and values for the whole context.
_FULL_ATTENTION = re.compile(
    r"llama|mistral3|smollm3|phi3|gemma|command-r|seed_oss|minimax-m2|glm4(moe)?|granite(moe|hybrid)?|nemotron_h(_moe)?"
    r"|qwen(2|3|35)(vl)?(moe)?|qwen3next"
)
# Of every so many layers, the last sees the whole context and the others a sliding window.
_WINDOW_PERIODS = {"gemma2": 2, "gemma3": 6, "gpt-oss": 2, "cohere2": 4}
# Its header says of each layer whether it has a window.
_LISTS_WINDOWS = "gemma4"
_LAYER = re.compile(r"blk\.(\d{1,9})\.", re.ASCII)
_EMBEDDING = "token_embd.weight"
_MAX_COUNT = 1 << 22


class _Model:
    def __init__(self, gguf: Gguf) -> None:
        self._metadata = gguf.metadata
        self._tensors = gguf.tensor_bytes
        self._architecture = str(gguf.metadata.get("general.architecture"))
        self._blocks = self._count("block_count")
        # MTP heads are stored as further layers.
        self._layers = self._blocks - self._count("nextn_predict_layers")
        if not 0 < self._layers <= self._blocks <= MAX_LAYERS or not self._tensors:
            raise HeaderError("has a header that lists no layers")

    def _count(self, key: str, layer: int = 0) -> int:
        """Returns a layer's value of a key, or 0. A header gives one number for all layers, or one for each."""
        value = self._metadata.get(f"{self._architecture}.{key}", 0)
        if isinstance(value, tuple):
            value = value[layer] if layer < len(value) else 0
        if not isinstance(value, int) or not 0 <= value <= _MAX_COUNT:
            raise HeaderError("has a damaged header")
        return value

    def _bytes_read(self, name: str, size: int) -> float:
        if name == _EMBEDDING:
            return 0 if "output.weight" in self._tensors else size
        layer = _LAYER.match(name)
        if layer is None:
            return size if name.startswith("output") else 0
        if int(layer[1]) >= self._layers:
            return 0
        experts = self._count("expert_count")
        if "exps" in name and experts:
            return size * min(1, self._count("expert_used_count") / experts)
        return size

    def _has_attention(self, layer: int) -> bool:
        """Whether a layer has a KV cache. A recurrent layer may have a tensor named attn_qkv too."""
        prefix = f"blk.{layer}."
        is_fused = prefix + "attn_qkv.weight" in self._tensors and prefix + "ssm_a" not in self._tensors
        return is_fused or prefix + "attn_k.weight" in self._tensors

    def _has_window(self, layer: int) -> bool:
        if self._architecture == _LISTS_WINDOWS:
            return bool(self._count("attention.sliding_window_pattern", layer))
        period = _WINDOW_PERIODS.get(self._architecture)
        return period is not None and layer % period < period - 1

    def _head_size(self, key: str, layer: int) -> int:
        of_window = self._count(f"{key}_swa") if self._has_window(layer) else 0
        heads = self._count("attention.head_count", layer)
        return of_window or self._count(key) or self._count("embedding_length") // max(1, heads)

    def _width(self, layers: list[int]) -> CacheWidth:
        keys = 0
        values = 0
        for layer in filter(self._has_attention, layers):
            heads = self._count("attention.head_count_kv", layer) or self._count("attention.head_count", layer)
            keys += heads * self._head_size("attention.key_length", layer)
            values += heads * self._head_size("attention.value_length", layer)
        return CacheWidth(keys, values)

    def _cache_is_known(self) -> bool:
        if self._architecture in (*_WINDOW_PERIODS, _LISTS_WINDOWS):
            return bool(self._count("attention.sliding_window"))
        return _FULL_ATTENTION.fullmatch(self._architecture) is not None

    def sizes(self) -> ModelHeader:
        header = ModelHeader(
            weights_bytes=sum(self._tensors.values()),
            read_bytes=int(sum(self._bytes_read(name, size) for name, size in self._tensors.items())),
            table_bytes=sum(size for name, size in self._tensors.items() if name.endswith(_EMBEDDING)),
            is_tied="output.weight" not in self._tensors,
        )
        if not self._cache_is_known():
            return header
        # The last layers of some models use the caches of earlier ones.
        own = range(self._layers - self._count("attention.shared_kv_layers"))
        full = self._width([layer for layer in own if not self._has_window(layer)])
        if not full.keys:
            return header
        return header._replace(
            full=full,
            windowed=self._width([layer for layer in own if self._has_window(layer)]),
            window=self._count("attention.sliding_window"),
            mtp=self._width(list(range(self._layers, self._blocks))),
        )


def sizes_of(gguf: Gguf) -> ModelHeader:
    return _Model(gguf).sizes()
