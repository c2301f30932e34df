"""What llama.cpp's log says of the target model as it loads, kept apart from a drafter's and a dry run's lines."""

from llmtop.model.memory.model_shape import CACHE_TYPE_BYTES, Cache
from llmtop_parsers.events import Buffer, Facts, KvCache

_MAX_CACHES = 16
# Gate, up and down.
_MATRICES_PER_EXPERT = 3
# A model's type, such as 35B.A3B, gives its active parameters in round numbers.
_LEAST_OF_NAMED = 0.85


def _cache_of(listed: KvCache, tokens: int) -> Cache:
    return Cache(
        keys=round(listed.key_bytes / tokens / CACHE_TYPE_BYTES[listed.type_k]),
        values=round(listed.value_bytes / tokens / CACHE_TYPE_BYTES[listed.type_v]),
        type_k=listed.type_k,
        type_v=listed.type_v,
    )


class LoggedSizes:
    def __init__(self) -> None:
        self.weights_bytes: int | None = None
        self.host_bytes = 0
        self.gpu_bytes = 0
        # The parts of a step's graph. Each runs on one device, so a model that is all on one GPU has two.
        self.graph_splits: int | None = None
        # A mapped buffer spans all that lies between its tensors in the file, so it can overstate.
        self._gpu_is_mapped = False
        self._figures: dict[str, int] = {}
        self._contexts = 0
        self._caches: list[tuple[KvCache, bool]] = []
        self._past_target = False

    @property
    def is_placed(self) -> bool:
        """Whether the weights are in their buffers. A dry run, which tries what would fit, lists only empty ones."""
        return bool(self.host_bytes or self.gpu_bytes)

    def learn(self, facts: Facts) -> None:
        if facts.kv_cache:
            if self.is_placed and len(self._caches) < _MAX_CACHES:
                self._caches.append((facts.kv_cache, self._past_target or self._contexts > 1))
        elif facts.figure and facts.figure.name == "tensors":
            self._begin_model()
        elif facts.figure and facts.figure.name == "graph_splits":
            if self.is_placed and self.graph_splits is None:
                self.graph_splits = facts.figure.value
        elif not self.is_placed:
            self.weights_bytes = facts.weights_bytes or self.weights_bytes
            if facts.figure:
                self._figures[facts.figure.name] = facts.figure.value
            if facts.experts is not None:
                self._figures["n_expert"] = facts.experts

    def _begin_model(self) -> None:
        if self.is_placed:
            self._past_target = True
        else:
            self._figures.clear()

    def add_buffer(self, buffer: Buffer, *, on_host: bool) -> None:
        if buffer.use == "output" and self.is_placed:
            self._contexts += 1
        if buffer.use != "weights" or self._past_target or self._contexts:
            return
        if on_host:
            self.host_bytes += buffer.size_bytes
        else:
            self.gpu_bytes += buffer.size_bytes
            self._gpu_is_mapped |= "Mapped" in buffer.device or buffer.device == "Metal"

    def caches(self) -> tuple[Cache, ...] | None:
        """Returns the KV caches that the log lists, or None if what a token adds to them cannot be worked out.

        The target's first cache has a cell for each token of the context. That of a sliding window comes second.
        Any others span the whole context too, with several tokens to a cell if they are compressed.
        """
        own = [cache for cache, is_draft in self._caches if not is_draft]
        is_known = all(c.cells and {c.type_k, c.type_v} <= CACHE_TYPE_BYTES.keys() for c, _ in self._caches)
        if not own or not is_known:
            return None
        context = own[0].cells
        if "n_swa" not in self._figures and any(cache.cells < context for cache in own):
            # A smaller cache may be a window's, or a compressed one.
            return None
        window = self._figure("n_swa") or None
        windowed = own[:2][-1] if window else None
        caches = []
        for listed, is_draft in self._caches:
            if is_draft or listed is windowed:
                cache = _cache_of(listed, listed.cells)
                grows = listed.cells >= context
                caches.append(cache._replace(window=None if is_draft else window, grows=grows, is_draft=is_draft))
            else:
                caches.append(_cache_of(listed, context))
        return tuple(caches)

    def _figure(self, name: str) -> int:
        return self._figures.get(name, 0)

    def _table_values(self) -> int:
        per_layer = self._figure("n_layer") * self._figure("embedding_length_per_layer_input")
        return self._figure("n_vocab") * (self._figure("n_embd") + per_layer)

    def _widest_type_bytes(self, mean_bytes: float) -> float:
        """Returns the most bytes that a table's value can take. A quantised model's f32 tensors are small."""
        if mean_bytes > CACHE_TYPE_BYTES["f16"] * 1.05:
            return CACHE_TYPE_BYTES["f32"]
        is_all_quantised = self._figure("f32") and not (self._figure("f16") or self._figure("bf16"))
        return CACHE_TYPE_BYTES["q8_0" if is_all_quantised else "f16"]

    def _most_table_bytes(self, weights_bytes: int) -> int:
        return round(self._table_values() * self._widest_type_bytes(weights_bytes / self._figure("params")))

    def table_bytes(self) -> int | None:
        """Returns the most that the embedding tables can take of the host's memory. The log lacks their type."""
        if not (self.weights_bytes and self._figure("params") and self._table_values()):
            return None
        most = self._most_table_bytes(self.weights_bytes)
        return min(most, self.host_bytes or most)

    def read_per_step(self) -> int | None:
        """Returns a lower bound on the bytes of weights that a step reads, or None."""
        table_bytes = self.table_bytes()
        if table_bytes is None or self.weights_bytes is None or "n_expert" not in self._figures:
            return None
        if self._figure("n_expert") > 1:
            # The mean size of a parameter errs low, since the experts are quantised hardest.
            read = self._active_params() * self.weights_bytes / self._figure("params")
        elif self._figure("embedding_length_per_layer_input"):
            # A per-layer table can be half of the file, and some builds put it on the GPU. So no buffer tells what is
            # read, and the tables' wider type may have raised the mean size of a parameter.
            each_bytes = min(self.weights_bytes / self._figure("params"), CACHE_TYPE_BYTES["q4_0"])
            read = max(
                self.weights_bytes - self._most_table_bytes(self.weights_bytes),
                (self._figure("params") - self._table_values()) * each_bytes,
            )
        else:
            # The token table stays on the host. If it is also the output matrix, a copy on the GPU counts there.
            read = max(self.weights_bytes - table_bytes, 0 if self._gpu_is_mapped else self.gpu_bytes)
        # The target's step leaves out an MTP head, which we take to be up to twice the size of a layer.
        read *= 1 - 2 * self._figure("nextn_predict_layers") / max(1, self._figure("n_layer"))
        return int(read) if read > 0 else None

    def _active_params(self) -> float:
        """Returns the parameters that a mixture of experts uses for a token. Not above 0 if unknown."""
        figure = self._figure
        width = figure("expert_feed_forward_length") or figure("n_ff_exp") or figure("n_ff")
        layers = figure("n_layer") - figure("leading_dense_block_count")
        one_expert = layers * _MATRICES_PER_EXPERT * figure("n_embd") * width
        shared = figure("params") - self._table_values() - one_expert * figure("n_expert")
        if not one_expert or shared <= 0:
            return figure("active_params") * _LEAST_OF_NAMED - self._table_values()
        return shared + one_expert * figure("n_expert_used")
