"""The lines of llama-server and ik_llama.cpp that we understand.

A pattern starts with four plain letters of the message. It never names the C++ function before the
message, which changes between builds. Only the matched part of a line is ever shown or stored, so a
pattern must not reach into text that could hold a prompt.
"""

# ruff: noqa: E501  (sample lines stay whole, as the server prints them)

import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Literal

from llmtop_parsers import events as ev
from llmtop_parsers.builds import numbered
from llmtop_parsers.engines.llama_cpp import controls
from llmtop_parsers.engines.llama_cpp.flags import SETTINGS
from llmtop_parsers.flags import as_settings
from llmtop_parsers.rules import Rule, number, numbers, says
from llmtop_parsers.text import model_name

_MIB = 1 << 20
_BUFFER_USES: dict[str, Literal["weights", "kv", "compute", "output"]] = {
    "KV": "kv",
    "RS": "kv",
    "compute": "compute",
    "output": "output",
}


def _bytes(mebibytes: str) -> int:
    return round(number(mebibytes) * _MIB)


def _decode_timing(slot: int, task: int, ms: str, tokens: str, rate: str | None) -> ev.DecodeTiming:
    seconds = number(ms) / 1000
    count = int(tokens)
    # The first token comes out of prefill, so a reply of one token has no rate, whatever is printed.
    if count < 2 or not seconds:
        return ev.DecodeTiming(slot, task, seconds, count, None)
    return ev.DecodeTiming(slot, task, seconds, count, (rate and number(rate)) or count / seconds)


def _acceptance(slot: int, task: int, accepted: str, drafted: str, length: str | None, rates: str | None) -> ev.Event:
    return ev.Acceptance(slot, task, int(accepted), int(drafted), numbers(rates), number(length) if length else None)


def _cache(action: ev.CacheAction) -> Callable[..., ev.Event]:
    return lambda slot=-1, task=-1: ev.CacheEvent(slot, task, action)


def _phase(phase: ev.Phase) -> Callable[..., ev.Event]:
    return lambda: ev.Lifecycle(phase)


def _position(slot: int, task: int, tokens: str) -> ev.Event:
    return ev.PromptPosition(slot, task, int(tokens))


def _buffer(device: str, use: str | None, size: str) -> ev.Event:
    return ev.Buffer(device, _BUFFER_USES.get(use or "", "weights"), _bytes(size))


def _out_of_memory() -> ev.Event:
    return ev.Fault("out of memory")


def _gpu_error(what: str) -> ev.Event:
    """Returns the fault for a GPU backend's error. ggml aborts after any of these."""
    return ev.Fault("out of memory", is_fatal=True) if what.startswith("out of memory") else ev.Fault("GPU error", what)


def _vulkan_error(name: str) -> ev.Event:
    return ev.Fault("GPU lost" if name == "DeviceLost" else "out of memory", "Vulkan")


def _uncaught(exception: str) -> ev.Event:
    if "DeviceLost" in exception:
        return ev.Fault("GPU lost", "Vulkan")
    if exception.endswith(("bad_alloc", "MemoryError")):
        return ev.Fault("out of memory", exception, is_fatal=True)
    return ev.Fault("engine crashed", exception)


def _no_gpu(why: str) -> Callable[[], ev.Event]:
    return says(ev.Facts(gpu_failure=why, starting=True))


# A server that restarts prints the same ones again.
@lru_cache
def _settings(**given: str | None) -> ev.LaunchSettings:
    """Builds settings from keywords: `ctx_size="8"` stands for `--ctx-size 8`."""
    pairs = (("--" + name.replace("_", "-"), value) for name, value in given.items() if value)
    return as_settings(SETTINGS.read_pairs(pairs))


def _sets(*names: str, starting: bool | None = None) -> Callable[..., ev.Event]:
    """Returns the `build` of a rule whose groups are the values of these settings."""
    return lambda *values: ev.Facts(settings=_settings(**dict(zip(names, values, strict=True))), starting=starting)


def _threads(threads: str, for_batches: str | None, cpus: str | None) -> ev.Event:
    settings = _settings(threads=threads, threads_batch=for_batches)
    return ev.Facts(settings=settings, cpus=int(cpus) if cpus else None, starting=True)


def _graph_splits(of_batch: str, of_step: str | None) -> ev.Event:
    return _figure("graph_splits", of_step or of_batch)


def _slots(slots: str, context: str | None = None, unified: str | None = None) -> ev.Facts:
    return ev.Facts(
        slots=int(slots),
        slot_context=int(context) if context else None,
        shared_context=unified == "true" if unified else None,
        settings=_settings(parallel=slots, kv_unified=unified),
    )


def _prompt_cache(size: str = "0") -> ev.Event:
    """Returns what a line on the prompt cache says. In newer builds one on checkpoints follows, and overrules this."""
    builds = controls.WITH_PROMPT_CACHE.narrowed(controls.BEFORE_MIN_STEP)
    return ev.Facts(cache_limit_bytes=_bytes(size), settings=_settings(cache_ram=size), builds=builds)


def _shared_context(unified: str) -> ev.Event:
    return ev.Facts(shared_context=unified == "true", builds=controls.WITH_SHARED_CONTEXT)


def _context_cap(whole: str, cap: str) -> ev.Event:
    return ev.Facts(whole_context=int(whole), context_cap=int(cap), builds=controls.WITH_MIN_STEP)


def _trained_context(tokens: str) -> ev.Event:
    return ev.Facts(trained_context=int(tokens))


def _drafter(name: str) -> ev.Event:
    return ev.Facts(speculative=True, drafter=name, settings=_settings(spec_type=name))


def _draft_limits(most: str, least: str | None, probability: str | None) -> ev.Event:
    settings = _settings(spec_draft_n_max=most, spec_draft_n_min=least, spec_draft_p_min=probability)
    return ev.Facts(draft_length=int(most), settings=settings)


def _figure(name: str, value: str) -> ev.Event:
    return ev.Facts(figure=ev.Figure(name, int(value)))


def _params(name: str, count: str, unit: str) -> ev.Event:
    return ev.Facts(figure=ev.Figure(name, round(number(count) * 1000 ** "_KMBT".index(unit))))


def _kv_cache(size: str, cells: str, streams: str | None, type_k: str, keys: str, type_v: str) -> ev.Event:
    value_bytes = max(0, _bytes(size) - _bytes(keys))
    cache = ev.KvCache(int(cells) * int(streams or 1), type_k, _bytes(keys), type_v, value_bytes)
    return ev.Facts(settings=_settings(cache_type_k=type_k, cache_type_v=type_v), kv_cache=cache)


def _listed_device(backend: str, index: str, name: str | None, total: str | None, free: str | None) -> ev.Event:
    device = ev.Device(backend + index, name, int(free), int(total)) if name and total and free else None
    return ev.Facts(has_gpu=True, device=device)


def _seen_device(index: str, name: str, is_amd: str | None, total: str | None) -> ev.Event:
    label = ("ROCm" if is_amd else "CUDA") + index
    return ev.Facts(device=ev.Device(label, name, total_mib=int(total) if total else None))


def _vulkan_device(index: int, name: str) -> ev.Event:
    return ev.Facts(device=ev.Device(f"Vulkan{index}", name))


# A router prints the command line of a child that it starts, one word to a line, under a heading.
CHILD_ARGUMENT = re.compile(r"srv +\w+: (?:  (.*)|spawning server instance with args:)")

_KV_TYPES = r"K \((\w{1,20})\): [\d.,]+ MiB, V \((\w{1,20})\)"
_HEADER_KEYS = (
    "expert_feed_forward_length|leading_dense_block_count|nextn_predict_layers|embedding_length_per_layer_input"
)
_VULKAN_ERROR = r"Error(DeviceLost|OutOfDeviceMemory|OutOfHostMemory)"
_PER_TOKEN = r"(?: \([^,]*(?:,\d[^,]*)?,<f> tokens per second\))?"

# fmt: off
# These may also stand bare, on the lines under a header that names their slot.
TIMING_RULES = (
    Rule(r"prompt eval time =<f> ms /<n> tokens" + _PER_TOKEN,
         lambda slot, task, ms, tokens, _: ev.PromptTiming(slot, task, number(ms) / 1000, int(tokens)),
         "prompt eval time =     377.20 ms /    43 tokens (    8.77 ms per token,   114.00 tokens per second)"),
    Rule(r"eval time =<f> ms /<n> (?:tokens|runs)" + _PER_TOKEN, _decode_timing,
         "eval time =    2923.35 ms /   126 tokens (   23.20 ms per token,    43.10 tokens per second)"),
    Rule(r"generation eval time =<f> ms /<n> runs" + _PER_TOKEN, _decode_timing,
         "generation eval time =    2923.35 ms /   126 runs   (   23.20 ms per token,    43.10 tokens per second)"),
    Rule(r"draft acceptance (?:rate )?= \S+ \(<n> accepted /<n> generated\)(?:, mean [a-z\s]+=<f>)?(?:, acceptance rate per position = <list>)?",
         _acceptance,
         "draft acceptance = 0.49495 (   49 accepted /    99 generated), mean len =  1.98"),
)

SLOT_RULES = (
    *TIMING_RULES,
    Rule(r"acc per pos = <list>", lambda slot, task, rates: ev.PositionRates(slot, task, numbers(rates)),
         "acc per pos = (0.804, 0.706)"),
    Rule(r"processing task", ev.Started, "processing task, is_child = 0"),
    Rule(r"slot is processing task", ev.Started, "slot is processing task"),
    Rule(r"selected slot by (?:LCP|lcp) similarity, (?:f_)?sim\w* =<f>",
         lambda slot, _, share: ev.SlotChosen(slot, number(share)),
         "selected slot by LCP similarity, f_sim_best = 0.942 (> 0.100 thold), f_keep = 1.000"),
    Rule(r"selected slot by \w+(?:, n_tokens = \d+)?(, t_last = -1)?",
         lambda slot, _, unused: ev.SlotChosen(slot, None, bool(unused)),
         "selected slot by LRU, n_tokens = 0, t_last = -1"),
    Rule(r"new prompt, n_ctx_slot =<n>, n_keep = -?\d+, (?:n_prompt_tokens|task\.n_tokens) =<n>",
         lambda slot, task, context, tokens: ev.PromptSize(slot, task, int(tokens), int(context)),
         "new prompt, n_ctx_slot = 1024, n_keep = 0, task.n_tokens = 93"),
    Rule(r"input truncated, n_ctx =<n>, n_keep = \d+, n_left = \d+, n_prompt_tokens =<n>",
         lambda slot, task, context, tokens: ev.PromptSize(slot, task, int(tokens), int(context), True),
         "input truncated, n_ctx = 1024, n_keep = 0, n_left = 1024, n_prompt_tokens = 989"),
    Rule(r"n_past =<n>, (?:slot\.prompt\.|cache_)tokens\.size\(\) = \d+",
         lambda slot, task, tokens: ev.PromptShared(slot, task, int(tokens)),
         "n_past = 701, slot.prompt.tokens.size() = 3033, seq_id = 0, pos_min = 3032, n_swa = 0"),
    Rule(r"kv cache rm \[(?:p0, end\) p0=)?<n>(?:, end\))?", _position, "kv cache rm [1, end)"),
    Rule(r"n_tokens =<n>, memory_seq_rm", _position, "n_tokens = 0, memory_seq_rm [0, end)"),
    Rule(r"cached n_tokens =<n>, memory_seq_rm", _position, "cached n_tokens = 0, memory_seq_rm [0, end)"),
    Rule(r"prompt processing progress, [\w\s.,=]*?progress =<f>",
         lambda slot, task, share: ev.PrefillProgress(slot, task, number(share)),
         "prompt processing progress, n_tokens = 201, batch.n_tokens = 201, progress = 1.000000"),
    Rule(r"prompt processing, n_tokens =<n>, progress =<f>, t = \S+ s /<f> tokens per second",
         lambda slot, task, tokens, share, rate: ev.PrefillProgress(slot, task, number(share), int(tokens), number(rate)),
         "prompt processing, n_tokens =   2488, progress = 0.83, t =   3.36 s / 739.51 tokens per second"),
    Rule(r"prompt (?:processing )?done", lambda slot, task: ev.PrefillProgress(slot, task, 1.0),
         "prompt processing done, n_tokens = 240, batch.n_tokens = 240"),
    Rule(r"n_decoded =<n>, tg =<f> t/s",
         lambda slot, task, tokens, rate: ev.DecodeProgress(slot, task, int(tokens), number(rate)),
         "n_decoded =    100, tg = 161.25 t/s"),
    Rule(r"n_gen =<n>, tg =<f> t/s",
         lambda slot, task, tokens, rate: ev.DecodeProgress(slot, task, int(tokens), number(rate)),
         "n_gen =    116, tg =  37.85 t/s, tg_3s =  38.17 t/s"),
    Rule(r"stop processing: n_(?:past|tokens) =<n>, truncated = (\d)",
         lambda slot, task, tokens, cut: ev.Released(slot, task, int(tokens), cut != "0"),
         "stop processing: n_tokens = 211, truncated = 0"),
    Rule(r"slot released [\w\s=]*?n_past=<n>[\w\s=]*?truncated=(true|false)",
         lambda slot, task, tokens, cut: ev.Released(slot, task, int(tokens), cut == "true"),
         "slot released n_ctx=1024 n_past=211 n_system_tokens=0 n_cache_tokens=0 truncated=false"),
    Rule(r"forcing full prompt re-processing", _cache("reprocess"),
         "forcing full prompt re-processing due to lack of cache data"),
    Rule(r"created context checkpoint \d+ of \d+", _cache("checkpoint"),
         "created context checkpoint 1 of 32 (pos_min = 88, pos_max = 88, n_tokens = 89, size = 0.215 MiB)"),
    Rule(r"restored context checkpoint", _cache("restore"), "restored context checkpoint (pos_min = 88, pos_max = 88)"),
    Rule(r"erased invalidated context checkpoint", _cache("erase"),
         "erased invalidated context checkpoint (pos_min = 77, pos_max = 77, n_tokens = 78)"),
    Rule(r"erasing old context checkpoint", _cache("erase"), "erasing old context checkpoint (pos_min = 77)"),
    Rule(r"slot context shift", _cache("shift"), "slot context shift, n_keep = 1, n_left = 1022, n_discard = 511"),
    Rule(r"new slot,? n_ctx(?:_slot)?\s*=<n>", lambda slot, task, context: ev.Facts(slot_context=int(context)),
         "new slot, n_ctx = 1024"),
)

# The first letters of a slot's lines that hold no figure of ours, though some look as if they did.
IGNORED_KEYS = frozenset({"tota", "grap"})

SERVER_RULES = (
    Rule(r"task id =<n>, error: (?:request|input) \(<n> tokens\) (?:exceeds|is larger than) the (?:available|max) context size \(<n> tokens\)",
         lambda task, tokens, context: ev.Failed(int(task), "context overflow", True, int(tokens), int(context)),
         "task id = 6, error: request (1501 tokens) exceeds the available context size (1024 tokens), try increasing it"),
    Rule(r"task id =<n>, error: the request exceeds the available context size",
         lambda task: ev.Failed(int(task), "context overflow", True),
         "task id = 4, error: the request exceeds the available context size, try increasing it"),
    # An error may go on to quote the prompt or the reply, so stop where a quotation could begin.
    Rule(r"task id =<n>, error: ([^:'\"`{]{0,160})",
         lambda task, reason: ev.Failed(int(task), reason.strip() or "error"),
         "task id = 9, error: Context size has been exceeded."),
    Rule(r"all slots are idle", ev.Idle, "all slots are idle"),
    Rule(r"cancel task, id_task =<n>", lambda task: ev.Cancelled(int(task)), "cancel task, id_task = 6"),
    Rule(r"statistics ([\w-]{1,40}): #calls[^#]*#gen drafts =<n>, #acc drafts =<n>, #gen tokens =<n>, #acc tokens =<n>(?:, #mean acc len = [\d.]+, #acc rate/pos = <list>)?",
         lambda name, drafts, hits, drafted, accepted, rates: ev.DrafterTotals(name, int(drafts), int(hits), int(drafted), int(accepted), numbers(rates) if rates else ()),
         "statistics draft-mtp: #calls(b,g,a) = 1 151 151, #gen drafts = 151, #acc drafts = 142, #gen tokens = 302, #acc tokens = 256, dur(b,g,a) = 0.003, 680.761, 0.125 ms"),
    Rule(r"cache state:<n> prompts,<f> MiB \(limits:<f> MiB",
         lambda prompts, size, limit: ev.CacheState(int(prompts), _bytes(size), _bytes(limit)),
         "cache state: 1 prompts, 0.549 MiB (limits: 8192.000 MiB, 4096 tokens, 2508655 est)"),
    Rule(r"prompt cache update took<f> ms", lambda ms: ev.CacheUpdated(number(ms) / 1000), "prompt cache update took 60.32 ms"),
    Rule(r"cache \w+ limit[^,]*reached, removing oldest entry", _cache("evict"),
         "cache size limit reached, removing oldest entry (size = 0.549 MiB)"),
    Rule(r"making room for prompt cache entry, removing oldest entry", _cache("evict"),
         "making room for prompt cache entry, removing oldest entry (size = 0.549 MiB)"),
    Rule(r"prompt state size [\d.,]+ MiB exceeds cache size limit", _cache("evict"),
         "prompt state size 9000.000 MiB exceeds cache size limit 8192.000 MiB, skipping"),
    Rule(r"failed to find free space in the KV cache", _cache("kv_full"),
         "failed to find free space in the KV cache, retrying with smaller batch size, i = 0, n_batch = 512, ret = 1"),
    Rule(r"purging slot<n>", lambda slot: ev.CacheEvent(int(slot), -1, "purge"), "purging slot 1 with 300 tokens"),
    Rule(r"prompt cache is enabled, size limit:<n> MiB", _prompt_cache, "prompt cache is enabled, size limit: 8192 MiB"),
    Rule(r"context checkpoints (?:enabled, max = \d+, min spacing =<n>|disabled)",
         lambda spacing: ev.Facts(settings=_settings(checkpoint_min_step=spacing), builds=controls.WITH_MIN_STEP),
         "context checkpoints enabled, max = 32, min spacing = 8192"),
    Rule(r"loading model(?: '(.{1,1000})'|\s*$)", lambda path: ev.Lifecycle("loading", path and model_name(path)),
         "loading model 'mtp.gguf'"),
    Rule(r"model loaded", _phase("ready"), "model loaded"),
    Rule(r"server is listening on", _phase("ready"), "server is listening on http://127.0.0.1:53661"),
    Rule(r"entering sleeping state", _phase("sleeping"), "entering sleeping state"),
    Rule(r"exiting sleeping state", _phase("waking"), "exiting sleeping state"),
    Rule(r"cleaning up before exit", _phase("stopping"), "cleaning up before exit..."),
    Rule(r"initializing slots,? n_slots\s*=<n>", _slots, "initializing slots, n_slots = 4"),
    Rule(r"initializing, n_slots =<n>, n_ctx_slot =<n>(?:, kv_unified = '(\w+)')?",
         lambda *groups: _slots(*groups)._replace(builds=controls.WITH_MIN_STEP),
         "initializing, n_slots = 4, n_ctx_slot = 1024, kv_unified = 'false'"),
    Rule(r"n_parallel is set to auto, using n_parallel =<n> and kv_unified = true",
         lambda slots: _slots(slots, unified="true")._replace(starting=True, builds=controls.WITH_FIT),
         "n_parallel is set to auto, using n_parallel = 4 and kv_unified = true"),
    Rule(r"kv_unified = (true|false)$", _shared_context, "kv_unified    = false"),
    Rule(r"--cache-idle-slots requires --kv-unified", partial(_shared_context, "false"),
         "--cache-idle-slots requires --kv-unified, disabling"),
    Rule(r"capping per-slot context \(<n>\) to --kv-unified-per-slot \(<n>\)", _context_cap,
         "capping per-slot context (16384) to --kv-unified-per-slot (4096)"),
    # The last builds with this wording have a prompt cache, and their line on that overrules this.
    Rule(r"n_ctx_per_seq = \d+$", says(ev.Facts(builds=controls.BEFORE_PROMPT_CACHE)), "n_ctx_per_seq = 4096"),
    Rule(r"n_ctx_train =<n>$", _trained_context, "n_ctx_train           = 131072"),
    Rule(r"n_ctx_(?:per_)?seq \(\d+\) [<>] n_ctx_train \(<n>\)", _trained_context,
         "n_ctx_seq (1024) < n_ctx_train (131072) -- the full capacity of the model will not be utilized"),
    Rule(r"the slot context \(\d+\) exceeds the training context of the model \(<n>\)", _trained_context,
         "the slot context (262144) exceeds the training context of the model (131072) - capping"),
    Rule(r"context size reduced from \d+ to \d+", says(ev.Facts(context_was_fitted=True)),
         "context size reduced from 131072 to 16384 -> need 28672 MiB less memory in total"),
    Rule(r"fitting params to device memory", says(ev.Facts(builds=controls.WITH_FIT)), "fitting params to device memory ..."),
    Rule(r"adding speculative implementation '([\w-]{1,40})'", _drafter,
         "adding speculative implementation 'draft-mtp'"),
    Rule(r"creating MTP draft context", lambda: _drafter("draft-mtp"),
         "creating MTP draft context against the target model 'mtp.gguf'"),
    Rule(r"speculative decoding (?:is )?not supported", says(ev.Facts(speculation_unsupported=True)),
         "speculative decoding not supported by this context"),
    Rule(r"synthetic speculative acceptance is enabled", says(ev.Facts(speculative=True, synthetic_acceptance=True)),
         "synthetic speculative acceptance is enabled for benchmarking; generated output is not valid"),
    Rule(r"loading draft model", lambda: ev.Facts(speculative=True), "loading draft model 'dense.gguf'"),
    Rule(r"n_max=<n>, n_min=(?:<n>(?:, p_min=(\d\.\d{1,9}))?)?", _draft_limits, "n_max=2, n_min=0, p_min=0.00, n_embd=256"),
    Rule(r"n_expert =<n>", lambda experts: ev.Facts(experts=int(experts)), "n_expert              = 0"),
    Rule(r"loaded meta data with \d+ key-value pairs and<n> tensors", partial(_figure, "tensors"),
         "loaded meta data with 26 key-value pairs and 70 tensors from mtp.gguf (version GGUF V3 (latest))"),
    *(Rule(name + " =<n>$", partial(_figure, name), f"{name}       = 256")
      for name in ("n_embd", "n_layer", "n_vocab", "n_swa", "n_ff", "n_ff_exp", "n_expert_used")),
    Rule(r"kv  \d+: [\w-]{1,40}\.(" + _HEADER_KEYS + r") u32 =<n>$", _figure,
         "kv  25:                qwen35.nextn_predict_layers u32              = 1"),
    Rule(r"model params =<f> ([KMBT])", partial(_params, "params"), "model params          = 6.11 M"),
    Rule(r"model type = \d{1,4}B\.A<f>(B)", partial(_params, "active_params"), "model type            = 35B.A3B"),
    Rule(r"type (f32|b?f16):<n> tensors", _figure, "type  f32:  361 tensors"),
    Rule(r"using device (\w{1,40}) \((.{1,200}?)\)(?: \((?:[\da-fA-F:.]{1,20}|unknown id)\))? -<n> MiB free",
         lambda label, name, free: ev.Facts(device=ev.Device(label, name, int(free), is_used=True)),
         "using device CUDA0 (Tesla T4) (0000:00:04.0) - 14807 MiB free"),
    Rule(r"Device<n>: ([^,]{1,200}), (?:compute capability|(gfx))(?:[\w\s.,:()+-]{1,100}VRAM:<n> MiB)?", _seen_device,
         "Device 0: NVIDIA RTX A6000, compute capability 8.6, VMM: yes, VRAM: 48531 MiB"),
    # In Vulkan's list, each card's name is followed by its driver's.
    *(Rule(f"{index} = " + r"([^|]{1,200}?) \([^()|]{1,80}\) \| uma", partial(_vulkan_device, index),
           f"{index} = AMD Radeon RX 6600 (RADV NAVI23) (radv) | uma: 0 | fp16: 1")
      for index in range(8)),
    Rule(r"CLIP using (\w{1,40}) backend", lambda device: ev.Facts(projector_device=device), "CLIP using CUDA0 backend"),
    Rule(r"model size:<f> MiB", lambda size: ev.Facts(projector_bytes=_bytes(size)), "model size:         875.61 MiB"),
    Rule(r"build:? (\d+) \((\w{1,40})\) with", lambda count, commit: ev.Facts(build=commit, starting=True, builds=numbered(count)),
         "build 1 (f5e6915) with GNU 12.2.0 for Linux x86_64"),
    Rule(r"verbosity = \d+ \(adjust with", says(ev.Facts(starting=True, builds=controls.WITH_NEW_DRAFT_FLAGS)),
         "verbosity = 3 (adjust with the `-lv N` CLI arg)"),
    Rule(r"system info: n_threads =<n>, n_threads_batch =<n>(?:, total_threads =<n>)?", _threads,
         "system info: n_threads = 1, n_threads_batch = 1, total_threads = 2"),
    Rule(r"n_threads =<n>(?: \(n_threads_batch =<n>\))? /<n>", _threads,
         "n_threads = 1 (n_threads_batch = 1) / 2 | CPU : SSE3 = 1"),
    Rule(r"llama threadpool init, n_threads =<n>", _sets("threads"), "llama threadpool init, n_threads = 1"),
    Rule(r"n_ctx =<n>$", _sets("ctx_size"), "n_ctx         = 4096"),
    Rule(r"n_batch =<n>$", _sets("batch_size"), "n_batch       = 2048"),
    Rule(r"n_ubatch =<n>$", _sets("ubatch_size"), "n_ubatch      = 512"),
    Rule(r"flash_attn = (0|1|auto|enabled|disabled)$", _sets("flash_attn"), "flash_attn    = auto"),
    Rule(r"size =<f> MiB \(<n> cells,[\w\s,]{1,60}(?:/<n> seqs)?\), K \((\w{1,20})\):<f> MiB, V \((\w{1,20})\)", _kv_cache,
         "size =   16.00 MiB (  1024 cells,   4 layers,  4/4 seqs), K (f16):    8.00 MiB, V (f16):    8.00 MiB"),
    # A projector's line goes on with its nodes.
    Rule(r"graph splits =<n>(?: \(with bs=\d+\),<n>|$)", _graph_splits, "graph splits = 13 (with bs=512), 2 (with bs=1)"),
    Rule(r"graph \(pp bs=\d+, tg bs=\d+\): nodes = \d+ / \d+, splits =<n> /<n>", _graph_splits,
         "graph (pp bs=512, tg bs=1): nodes = 798 / 798, splits = 13 / 2, input objects = 4 / 4"),
    # The head of this one, "graph:", is taken for a function's name.
    Rule(r"nodes = \d+, splits =<n>", partial(_figure, "graph_splits"), "nodes = 798, splits = 2, input objects = 4"),
    Rule(r"no FlashAttention vector kernel compiled for K/V types (\w{1,20})-(\w{1,20})",
         lambda keys, values: ev.Facts(converts_cache=True, settings=_settings(cache_type_k=keys, cache_type_v=values)),
         "no FlashAttention vector kernel compiled for K/V types q4_1-q8_0, converting K and V to f16 instead (slow)."),
    Rule(r"KV self size = [\d.,]+ MiB, " + _KV_TYPES, _sets("cache_type_k", "cache_type_v"),
         "KV self size  =   16.00 MiB, K (q8_0):    8.00 MiB, V (q8_0):    8.00 MiB"),
    Rule(r"prompt cache is disabled", _prompt_cache, "prompt cache is disabled - use `--cache-ram N` to enable it"),
    Rule(r"file size =<f> ([MG])iB", lambda size, unit: ev.Facts(weights_bytes=_bytes(size) * (1024 if unit == "G" else 1)),
         "file size   = 23.32 MiB (32.00 BPW)"),
    Rule(r"offloaded<n>/<n> layers to GPU", lambda on_gpu, total: ev.Offload(int(on_gpu), int(total)),
         "offloaded 3/5 layers to GPU"),
    Rule(r"starting (?:server in router mode|router server)", lambda: ev.Properties(router=True, sleeping=None),
         "starting server in router mode. models will be automatically loaded on-demand"),
    Rule(r"spawning server instance with name=(.{1,200}) on port<n>",
         lambda name, port: ev.ChildStarted(name, int(port)), "spawning server instance with name=mtp on port 42339"),
    Rule(r"instance name=(.{1,200}) exited with status (-?\d{1,10})",
         lambda name, status: ev.ChildStopped(name, int(status)), "instance name=dense exited with status 0"),
    Rule(r"failed to load model", lambda: ev.Fault("model failed to load"), "failed to load model, 'mtp.gguf'"),
    Rule(r"unable to load model", lambda: ev.Fault("model failed to load"), "unable to load model"),
    Rule(r"allocating<f> MiB on device \d+: \w+ failed: out of memory",
         lambda size: ev.Fault("out of memory", f"allocating {size} MiB"),
         "allocating 512.00 MiB on device 0: cudaMalloc failed: out of memory"),
    Rule(r"Device memory allocation of size \d+ failed", _out_of_memory, "Device memory allocation of size 1073741824 failed."),
    Rule(r"insufficient memory", _out_of_memory, "insufficient memory (attempted to allocate 512.00 MB)"),
    Rule(r"failed to allocate (\w{1,40}) buffer of size \d+", lambda device: ev.Fault("out of memory", f"on {device}"),
         "failed to allocate CUDA0 buffer of size 4102448742"),
    Rule(r"Insufficient Memory \(\w+:kIOGPUCommandBufferCallbackErrorOutOfMemory\)", says(ev.Fault("out of memory", "Metal")),
         "Insufficient Memory (00000008:kIOGPUCommandBufferCallbackErrorOutOfMemory)"),
    Rule(r"command buffer \d+ failed with status<n>", lambda status: ev.Fault("GPU command failed", f"Metal status {status}"),
         "command buffer 1 failed with status 5"),
    Rule(r"device lost on (\w{1,40})", lambda device: ev.Fault("GPU lost", device), "device lost on Vulkan0"),
    Rule(r"vk::[\w:]{1,80} " + _VULKAN_ERROR, _vulkan_error, "vk::Queue::submit: ErrorDeviceLost"),
    Rule(r"decode\(\) failed: vk::[\w:]{1,80} " + _VULKAN_ERROR, _vulkan_error, "decode() failed: vk::Queue::submit: ErrorDeviceLost"),
    Rule(r"terminate called after throwing an instance of '([\w:]{1,80})'", _uncaught,
         "terminate called after throwing an instance of 'vk::DeviceLostError'"),
    Rule(r"libc\+\+abi: terminating (?:due to|with) uncaught exception of type (\w{1,40}(?:::\w{1,40}){0,4})", _uncaught,
         "libc++abi: terminating due to uncaught exception of type std::bad_alloc"),
    Rule(r"no usable GPU found", _no_gpu("llama.cpp found no usable GPU"), "no usable GPU found, --gpu-layers option will be ignored"),
    Rule(r"not compiled with GPU offload support", _no_gpu("this build has no GPU support"),
         "not compiled with GPU offload support, --gpu-layers option will be ignored"),
    Rule(r"failed to initialize (CUDA|ROCm|MUSA): ([\w\s/-]{1,100})",
         lambda backend, why: ev.Facts(gpu_failure=f"{backend} failed to start ({why.strip()})", starting=True),
         "failed to initialize CUDA: no CUDA-capable device is detected"),
    Rule(r"No devices found\.", _no_gpu("Vulkan found no device"), "No devices found."),
    *(Rule(backend + r"(\d{0,3})\s*: (?:(.{1,200}) \(<n> MiB,<n>|.{1,200}) MiB free\)", partial(_listed_device, backend),
           f"{backend} : Example (24000 MiB, 23000 MiB free)")
      for backend in ("CUDA", "ROCm", "Vulkan", "SYCL", "MTL0")),
    Rule(r"layer \d+ is assigned to device CPU but [\w\s()-]{1,80} is assigned to device (?!CPU|BLAS)\w+", says(ev.Facts(has_cpu_layers=True)),
         "layer 0 is assigned to device CPU but the Flash Attention tensor is assigned to device CUDA0"),
    Rule(r"tensor overrides to CPU are used", says(ev.Facts(has_cpu_tensors=True)), "tensor overrides to CPU are used with mmap enabled"),
    Rule(r"failed to fit params to free device memory(?:: n_gpu_layers already set by user to (-?\d{1,9}))?",
         lambda layers: ev.Facts(fit_failed=True, settings=_settings(n_gpu_layers=layers)),
         "failed to fit params to free device memory: n_gpu_layers already set by user to 14, abort"),
    Rule(r"GGML_ASSERT\((.{1,200})\) failed", lambda check: ev.Fault("failed assertion", check),
         "GGML_ASSERT(n_tokens_all <= cparams.n_batch) failed"),
    Rule(r"GGML_ASSERT: ", lambda: ev.Fault("failed assertion"), "GGML_ASSERT: ggml.c:100: false"),
    *(Rule(backend + r" error: ([\w\s-]{1,100})", _gpu_error, f"{backend} error: out of memory")
      for backend in ("CUDA", "ROCm", "MUSA")),
)

# This line starts with a device's name, so it cannot be filed under its first letters.
BUFFER_RULE = Rule(r"(\w{1,40}) (?:(model|KV|RS|compute|output) )?buffer size =<f> MiB", _buffer,
                   "CPU KV buffer size =     4.00 MiB")
# fmt: on
