"""Made-up runs of llama-server and vLLM, each the same for its seed. They stress the arithmetic of the figures."""

import random
from dataclasses import dataclass
from typing import NamedTuple

from llmtop.records import GpuReading, LogEntries, Placement, Status, Tick
from llmtop_parsers.gpu_sample import GpuSample
from llmtop_parsers.log import LogParser
from tests.support.logs import new_run, run_of, stamp

# The longest draft of any random run, for the logs that do not state their own limit.
LONGEST_DRAFT = 8

_MIB = 1 << 20
_CARD = "NVIDIA GeForce RTX 3090"
_CARD_BYTES_PER_S = 936e9
_SLOT_CONTEXT = 16384


@dataclass
class _Setup:
    slots: int
    weights_mib: int
    # Of the ceiling. Above 1, the log's sizes or its card do not hold for the run.
    share: float
    draft_length: int
    # An n-gram drafter has no draft at most steps.
    draft_chance: float
    acceptance: float
    # New builds leave the first token out of the printed rate.
    is_new: bool
    prints_mean_length: bool
    prints_draft_length: bool
    caches: str


class _Reply(NamedTuple):
    tokens: int
    passes: int
    drafts: int
    accepted: int
    past_the_end: int


def _setup(chance):
    prints_mean_length = chance.random() < 0.7
    return _Setup(
        slots=chance.choice([1, 1, 2, 4]),
        weights_mib=chance.choice([2000, 8000, 18000]),
        share=chance.choice([0.1, 0.5, 0.8, 0.8, 1.4]),
        draft_length=chance.choice([0, 1, 2, 3, LONGEST_DRAFT]),
        draft_chance=chance.choice([1.0, 1.0, 0.2]),
        acceptance=chance.choice([0.05, 0.6, 0.98]),
        is_new=chance.random() < 0.6,
        prints_mean_length=prints_mean_length,
        # With neither line, nothing in a log shows that a draft ran past the end.
        prints_draft_length=not prints_mean_length or chance.random() < 0.5,
        caches=chance.choice(["plain", "plain", "window", "compressed"]),
    )


def _cache_lines(setup):
    sizes = {
        "plain": [(_SLOT_CONTEXT, 512)],
        "window": [(_SLOT_CONTEXT, 256), (768, 24)],
        "compressed": [(_SLOT_CONTEXT, 0), (768, 8), (_SLOT_CONTEXT // 4, 84), (256, 4)],
    }
    for cells, slot_mib in sizes[setup.caches]:
        size = slot_mib * setup.slots
        if size:
            yield f"llama_kv_cache: CUDA0 KV buffer size = {size:.2f} MiB"
        yield (
            f"llama_kv_cache: size = {size:.2f} MiB ({cells} cells, 16 layers, {setup.slots}/{setup.slots} seqs), "
            f"K (f16): {size / 2:.2f} MiB, V (f16): {size / 2:.2f} MiB"
        )


def _load_lines(setup):
    yield f"srv load_model: loading model '/m/demo-{setup.weights_mib}.gguf'"
    yield f"llama_model_load: using device CUDA0 ({_CARD}) (0000:01:00.0) - 23880 MiB free"
    yield "llama_model_loader: loaded meta data with 26 key-value pairs and 291 tensors from m.gguf (version GGUF V3)"
    yield f"print_info: file size = {setup.weights_mib + 250:.2f} MiB (8.50 BPW)"
    yield "print_info: n_embd = 4096"
    yield "print_info: n_layer = 32"
    yield f"print_info: n_swa = {0 if setup.caches == 'plain' else 128}"
    yield "print_info: n_expert = 0"
    yield f"print_info: model params = {setup.weights_mib / 1000:.2f} B"
    yield "print_info: n_vocab = 32000"
    yield "load_tensors: CPU_Mapped model buffer size = 250.00 MiB"
    yield f"load_tensors: CUDA0 model buffer size = {setup.weights_mib:.2f} MiB"
    yield "llama_context: CUDA_Host output buffer size = 0.49 MiB"
    yield from _cache_lines(setup)
    yield "sched_reserve: CUDA0 compute buffer size = 300.00 MiB"
    if setup.draft_length and setup.prints_draft_length:
        yield f"common_speculative_init: - n_max={setup.draft_length}, n_min=0, p_min=0.00"
    yield f"srv load_model: initializing, n_slots = {setup.slots}, n_ctx_slot = {_SLOT_CONTEXT}, kv_unified = 'false'"
    yield "srv llama_server: model loaded"


def _reply(chance, setup):
    """Decodes as the server does, which counts a draft's accepted tokens before it looks for the reply's end."""
    tokens = chance.choice([1, 2, 3, chance.randint(4, 30), chance.randint(30, 400), chance.randint(30, 400)])
    made = 1
    passes = 0
    drafts = 0
    accepted = 0
    while made < tokens:
        gained = 0
        if setup.draft_length and chance.random() < setup.draft_chance:
            drafts += 1
            while gained < setup.draft_length and chance.random() < setup.acceptance:
                gained += 1
        passes += 1
        accepted += gained
        made += 1 + gained
    return _Reply(tokens, passes, drafts, accepted, made - tokens)


def _timing(name, seconds, tokens, timed_tokens):
    each_ms = 1000 * seconds / timed_tokens if timed_tokens else 0.0
    rate = timed_tokens / seconds
    rates = f"{each_ms:8.2f} ms per token, {rate:8.2f} tokens per second"
    return f"{name} = {1000 * seconds:10.2f} ms / {tokens:5} tokens ({rates})"


def _acceptance_line(setup, reply):
    drafted = reply.drafts * setup.draft_length
    line = f"draft acceptance = {reply.accepted / drafted:.5f} ({reply.accepted:5} accepted / {drafted:5} generated)"
    return f"{line}, mean len = {1 + reply.accepted / reply.drafts:5.2f}" if setup.prints_mean_length else line


def _next_prompt(chance, held):
    """Returns a prompt's size, how much of it the slot holds, and how much of that the server reuses."""
    kind = chance.choice(["new", "append", "append", "changed start", "no checkpoint"])
    if kind == "new" or not 0 < held < _SLOT_CONTEXT - 2000:
        return chance.choice([5, 60, chance.randint(300, 12000)]), 0, 0
    shared = 0 if kind == "changed start" else held
    return held + chance.randint(5, 600), shared, shared if kind == "append" else 0


def _slot_lines(chance, setup, slot):
    """Yields one slot's requests, as times and lines."""
    time = 1.0
    held = 0
    for turn in range(chance.randint(0, 9)):
        task = 100 * turn + slot
        head = f"id {slot:2} | task {task} |"
        time += chance.choice([0.01, 0.5, 8.0])
        prompt, shared, cached = _next_prompt(chance, held)
        choice = f"LCP similarity, sim_best = {shared / prompt:.3f} (> 0.100 thold)" if shared else "LRU"
        yield time, f"slot get_availabl: id {slot:2} | task -1 | selected slot by {choice}"
        yield time, f"slot launch_slot_: {head} processing task, is_child = 0"
        reply = _reply(chance, setup)
        prefill_s = 0.01 + (prompt - cached) / chance.uniform(800, 3000)
        step_s = setup.weights_mib * _MIB / _CARD_BYTES_PER_S / setup.share * chance.uniform(1, 1.1)
        decode_s = reply.passes * step_s or 1e-6
        time += prefill_s + decode_s
        held = prompt + reply.tokens - 1 + reply.past_the_end
        outcome = chance.choices(["completed", "cancelled", "failed"], [10, 1, 1])[0]
        if outcome == "cancelled":
            yield time, f"srv stop: cancel task, id_task = {task}"
        elif outcome == "failed":
            yield time, f"srv send_error: task id = {task}, error: Context size has been exceeded."
        else:
            timings = [
                _timing("prompt eval time", prefill_s, prompt - cached, prompt - cached),
                _timing("       eval time", decode_s, reply.tokens, reply.tokens - setup.is_new),
            ]
            if reply.drafts:
                timings.append(_acceptance_line(setup, reply))
            for timing in timings:
                yield time, f"slot print_timing: {head} {timing}"
        yield time, f"slot release: {head} stop processing: n_tokens = {held}, truncated = 0"


def _llama_log(chance):
    lines = []
    setup = _setup(chance)
    began = 0.0
    for _ in range(chance.choice([1, 1, 2, 3])):
        timed = [(0.1, line) for line in _load_lines(setup)]
        for slot in range(setup.slots):
            timed += _slot_lines(chance, setup, slot)
        timed.sort(key=lambda pair: pair[0])
        lines += [f"{stamp(began + time)} I {line}" for time, line in timed]
        began += timed[-1][0] + 5
        if chance.random() < 0.6:
            setup = _setup(chance)
    return lines


def _vllm_interval(chance, draft_length, most_running):
    """Yields the lines of ten seconds, without their prefix."""
    running = chance.choice([0, 1, most_running])
    waiting = chance.choice([0, 3]) if running == most_running else 0
    steps = chance.choice([0, 3, 300, 300]) * max(1, running)
    positions = sorted((chance.random() for _ in range(draft_length)), reverse=True)
    by_position = [round(steps * share) for share in positions]
    accepted = sum(by_position)
    # Replies that ended in this interval may have left some accepted tokens out.
    tokens = steps + accepted - chance.randint(0, min(accepted, 2 * draft_length))
    prompt_rate = chance.choice([0.0, 0.0, 40.0, 2400.0])
    yield (
        f"Engine 000: Avg prompt throughput: {prompt_rate:.1f} tokens/s, "
        f"Avg generation throughput: {tokens / 10:.1f} tokens/s, Running: {running} reqs, Waiting: {waiting} reqs, "
        f"GPU KV cache usage: {running * chance.uniform(1, 12):.1f}%, "
        f"Prefix cache hit rate: {chance.uniform(0, 100):.1f}%"
    )
    if draft_length and steps:
        shares = ", ".join(f"{count / steps:.3f}" for count in by_position)
        yield (
            f"SpecDecoding metrics: Mean acceptance length: {1 + accepted / steps:.2f}, Accepted: {accepted} tokens, "
            f"Drafted: {steps * draft_length} tokens, Per-position acceptance rate: {shares}, Avg Draft rate: 1%"
        )


def _vllm_log(chance):
    draft_length = chance.choice([0, 2, LONGEST_DRAFT])
    most_running = chance.choice([1, 8])
    timed = [(0, f"non-default args: {{'model': 'org/demo', 'max_num_seqs': {most_running}}}")]
    time = 0
    for _ in range(chance.randint(1, 30)):
        # An idle engine prints nothing.
        time += chance.choice([10] * 8 + [11, 70])
        timed += [(time, line) for line in _vllm_interval(chance, draft_length, most_running)]
    return [f"INFO 07-02 09:{time // 60:02}:{time % 60:02} [loggers.py:271] {line}" for time, line in timed]


def _watched(chance, lines):
    """Returns the run of a log that was followed as it grew, beside a GPU whose power limit changes."""
    run = new_run()
    entries = LogParser().feed(lines)
    run.apply(Status(0, "log", "", "log", "ok"))
    run.apply(Placement(0, "log", "", True, (7,)))
    limit_w = 350.0
    read_at = -1.0
    for entry in entries:
        if entry.time - read_at >= 1:
            read_at = entry.time
            limit_w = chance.choice([limit_w] * 8 + [230.0, 350.0])
            card = GpuSample(
                "gpu-0",
                0,
                _CARD,
                "nvidia",
                power_w=limit_w * chance.uniform(0.5, 1),
                limit_w=limit_w,
                memory_used=20000 * _MIB,
                memory_total=24576 * _MIB,
                processes=((7, 19000 * _MIB),),
            )
            run.apply(GpuReading(read_at, "", (card,)))
            run.apply(Tick(read_at))
        run.apply(LogEntries(entry.time, "log", (entry,)))
    run.finish()
    return run


def random_run(seed):
    """Returns a finished run: mostly of llama-server, saved or watched, and otherwise a saved log of vLLM."""
    chance = random.Random(seed)
    if chance.random() < 0.2:
        return run_of("\n".join(_vllm_log(chance)))
    lines = _llama_log(chance)
    return _watched(chance, lines) if chance.random() < 0.4 else run_of("\n".join(lines))
