"""A made-up llama-server and GPU. They print what real ones print, for the real parsers to read."""

import json
import random
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from llmtop.records import GpuReading, LogEntries, Placement, Record, Reply, Status, Tick
from llmtop_parsers.engines import LLAMA_CPP, ROUTES
from llmtop_parsers.gpu_sample import GpuSample
from llmtop_parsers.log import LogParser

GROUP = "Simulated-27B-Q4_K_M"

_PID = 4242
_GIB = 1 << 30
_WEIGHTS = round(15.65 * _GIB)
_DEFAULT_LIMIT_W = 350.0
_BATCH = 512
_CONTEXT = 65536
# The server tells of a prefill's progress once it has taken this long.
_PROGRESS_AFTER_S = 3.0
# With less of a prompt in any slot, the server takes the one that was used longest ago.
_LEAST_SIMILARITY = 0.1
# What the ceiling and the room for more context are worked out from.
_MODEL_LINES = (
    "print_info: file size   = 15.65 GiB (4.98 BPW)",
    "print_info: n_embd      = 5120",
    "print_info: n_expert    = 0",
    "print_info: model params = 27.00 B",
    "print_info: n_vocab     = 248320",
    "load_tensors:   CPU_Mapped model buffer size =   682.03 MiB",
    "load_tensors:        CUDA0 model buffer size = 15343.57 MiB",
    "llama_kv_cache: size = 4096.00 MiB ( 65536 cells,   8 layers,  2/2 seqs), "
    "K (f16): 2048.00 MiB, V (f16): 2048.00 MiB",
)


class Job(NamedTuple):
    prompt: int
    reply: int
    # The chance that a draft token is accepted, given that the one before it was.
    agreement: float
    cached: int = 0
    pause: float = 0.05


class LastTurn(NamedTuple):
    job: Job
    started: float

    @property
    def context(self) -> int:
        """The tokens that it left in its slot. The reply's last was never fed back."""
        return self.job.prompt + self.job.reply - 1


class Conditions(NamedTuple):
    clients: int = 1
    # These multiply the drafter's agreement and the step rate.
    agreement: float = 1.0
    speed: float = 1.0
    limit_w: float = _DEFAULT_LIMIT_W


@dataclass(frozen=True)
class Scenario:
    job: Callable[[random.Random, float], Job]
    conditions: Callable[[float], Conditions]
    slots: int = 1
    gpus: int = 1
    draft_length: int = 2
    steps_per_s: float = 23.0
    prefill_tps: float = 1100.0
    # How much each further stream, and each 1,000 tokens of depth, lengthen a step.
    stream_cost: float = 0.12
    depth_cost: float = 0.002
    # The spread of the step time from one second to the next.
    jitter: float = 0.015
    polled: bool = True
    logged: bool = True
    # Makes each slot's requests a conversation: turns the job that was drawn into the next turn, given the time,
    # the slot and its last turn. The log then also tells how slots were chosen, and of long prefills.
    next_turn: Callable[[Job, float, int, LastTurn | None], Job] | None = None


@dataclass
class _Task:
    number: int
    job: Job
    started: float
    processed: int = 0
    decode_started: float = 0.0
    generated: int = 0
    drafted: int = 0
    accepted: int = 0
    by_position: Counter[int] = field(default_factory=Counter)
    # The tokens processed at its last line of progress.
    reported: int = 0


class Simulation:
    def __init__(self, scenario: Scenario, seed: int, epoch: float = 0.0) -> None:
        self._scenario = scenario
        self._random = random.Random(seed)
        self._epoch = epoch
        self._parser = LogParser()
        self._lines: list[str] = []
        self._time = self._busy_s = 0.0
        self._tasks: dict[int, _Task] = {}
        self._last_turns: dict[int, LastTurn] = {}
        self._free_at = [0.0] * scenario.slots
        self._count = self._passes = self._drafts = self._drafted = self._generated = self._processed = self._cached = 0
        self._decode_s = self._temperature = self._energy_j = 0.0
        self._by_position = [0] * scenario.draft_length

    def seconds(self) -> Iterator[list[Record]]:
        """The records of each second, without end."""
        yield self._boot()
        second = 0
        while True:
            second += 1
            conditions = self._scenario.conditions(second)
            self._busy_s = 0.0
            slowness = max(0.5, self._random.gauss(1, self._scenario.jitter)) / conditions.speed
            while self._time < second:
                self._pass(conditions, slowness)
            time = self._epoch + max(second, self._time)
            yield [*self._log(time), *self._replies(time), *self._gpus(time, conditions), Tick(time)]

    def _print(self, text: str) -> None:
        minutes, micros = divmod(round(self._time * 1e6), 60_000_000)
        self._lines.append(f"{minutes}.{micros // 10**6:02}.{micros // 1000 % 1000:03}.{micros % 1000:03} I {text}")

    def _boot(self) -> list[Record]:
        scenario = self._scenario
        time = self._epoch
        self._print(f"srv    load_model: loading model '{GROUP}.gguf'")
        for line in _MODEL_LINES:
            self._print(line)
        slots = f"n_slots = {scenario.slots}, n_ctx_slot = {_CONTEXT}, kv_unified = 'false'"
        self._print(f"srv    load_model: initializing, {slots}")
        if scenario.draft_length:
            self._print("spec common_specu: adding speculative implementation 'draft-mtp'")
            self._print(f"spec common_specu: - n_max={scenario.draft_length}, n_min=0, p_min=0.00")
        self._print("srv    load_model: prompt cache is enabled, size limit: 8192 MiB")
        self._print("srv  server_run_i: model loaded")
        sources = ["log"] if scenario.logged else []
        if scenario.polled:
            sources += ["http", "metrics", "slots"]
        if scenario.gpus:
            sources.append("gpu")
        states = [Status(time, "" if source == "gpu" else GROUP, "", source, "ok") for source in sources]
        models = Reply(time, GROUP, "", LLAMA_CPP, "/v1/models", json.dumps({"data": [{"meta": {"size": _WEIGHTS}}]}))
        records: list[Record] = [*states, Placement(time, GROUP, "", True, (_PID,)), *self._log(time)]
        return [*records, models] if scenario.polled else records

    def _pass(self, conditions: Conditions, slowness: float) -> None:
        scenario = self._scenario
        self._start_tasks(conditions.clients)
        if not self._tasks:
            self._time += 0.02
            return
        decoding = [task for task in self._tasks.values() if task.generated]
        room = _BATCH
        seconds = 0.0
        for task in self._tasks.values():
            taken = min(room, task.job.prompt - task.job.cached - task.processed)
            task.processed += taken
            room -= taken
            seconds += taken / scenario.prefill_tps
        depth = sum(task.job.prompt + task.generated for task in decoding) / 1000
        cost = 1 + scenario.stream_cost * max(0, len(decoding) - 1) + scenario.depth_cost * depth
        seconds = (seconds + cost / scenario.steps_per_s) * slowness
        self._time += seconds
        self._busy_s += seconds
        self._passes += 1
        for slot, task in list(self._tasks.items()):
            if scenario.next_turn and not task.generated:
                self._print_progress(slot, task)
            if task.generated:
                self._step(task, conditions.agreement)
            elif task.processed + task.job.cached == task.job.prompt:
                task.generated = 1
                task.decode_started = self._time
                self._processed += task.processed
                self._cached += task.job.cached
            if task.generated >= task.job.reply:
                self._finish(slot, task)

    def _start_tasks(self, clients: int) -> None:
        for slot in range(min(clients, self._scenario.slots)):
            if slot not in self._tasks and self._time >= self._free_at[slot]:
                self._count += 1
                task = _Task(self._passes + self._count, self._next_job(slot), self._time)
                self._tasks[slot] = task
                head = f"id {slot:2} | task {task.number} |"
                size = min(8192.0, 151.5 * self._count)
                stored = f"{int(size / 151.5)} prompts, {size:.3f} MiB (limits: 8192.000 MiB)"
                prompt = f"n_ctx_slot = {_CONTEXT}, n_keep = 0, task.n_tokens = {task.job.prompt}"
                self._print(f"srv        update:  - cache state: {stored}")
                self._print(f"slot launch_slot_: {head} processing task, is_child = 0")
                self._print(f"slot   operator(): {head} new prompt, {prompt}")

    def _next_job(self, slot: int) -> Job:
        job = self._scenario.job(self._random, self._time)
        if self._scenario.next_turn is None:
            return job
        last = self._last_turns.get(slot)
        job = self._scenario.next_turn(job, self._time, slot, last)
        self._last_turns[slot] = LastTurn(job, self._time)
        similarity = job.cached / job.prompt
        if last is None:
            how = "LRU, t_last = -1"
        elif similarity > _LEAST_SIMILARITY:
            kept = job.cached / last.context
            how = f"LCP similarity, sim_best = {similarity:.3f} (> {_LEAST_SIMILARITY:.3f} thold), f_keep = {kept:.3f}"
        else:
            how = f"LRU, t_last = {round(last.started * 1e6)}"
        self._print(f"slot get_availabl: id {slot:2} | task -1 | selected slot by {how}")
        return job

    def _print_progress(self, slot: int, task: _Task) -> None:
        seconds = self._time - task.started
        if seconds < _PROGRESS_AFTER_S or task.processed == task.reported:
            return
        task.reported = task.processed
        progress = (task.job.cached + task.processed) / task.job.prompt
        self._print(
            f"slot print_timing: id {slot:2} | task {task.number} | prompt processing, n_tokens = {task.processed:6}, "
            f"progress = {progress:.2f}, t = {seconds:6.2f} s / {task.processed / seconds:.2f} tokens per second"
        )

    def _step(self, task: _Task, agreement: float) -> None:
        length = min(self._scenario.draft_length, task.job.reply - task.generated - 1)
        accepted = 0
        while accepted < length and self._random.random() < task.job.agreement * agreement:
            accepted += 1
        task.generated += accepted + 1
        task.drafted += length
        task.accepted += accepted
        for position in range(accepted):
            task.by_position[position] += 1

    def _finish(self, slot: int, task: _Task) -> None:
        head = f"id {slot:2} | task {task.number} |"
        decode_s = self._time - task.decode_started
        for name, seconds, tokens, timed in (
            ("prompt eval", task.decode_started - task.started, task.processed, task.processed),
            ("       eval", decode_s, task.generated, task.generated - 1),
        ):
            rates = f"{1000 * seconds / timed:8.2f} ms per token, {timed / seconds:8.2f} tokens per second"
            self._print(
                f"slot print_timing: {head} {name} time = {1000 * seconds:10.2f} ms / {tokens:5} tokens ({rates})"
            )
        if task.drafted:
            counts = f"{task.accepted:5} accepted / {task.drafted:5} generated"
            self._print(f"slot print_timing: {head} draft acceptance = {task.accepted / task.drafted:.5f} ({counts})")
        context = task.job.prompt + task.generated - 1
        self._print(f"slot      release: {head} stop processing: n_tokens = {context}, truncated = 0")
        self._generated += task.generated
        self._decode_s += decode_s
        if task.drafted:
            self._drafts += task.generated - task.accepted - 1
        self._drafted += task.drafted
        self._by_position = [total + task.by_position[position] for position, total in enumerate(self._by_position)]
        self._free_at[slot] = self._time + task.job.pause
        del self._tasks[slot]

    def _log(self, time: float) -> list[Record]:
        lines = self._lines
        self._lines = []
        entries = tuple(e._replace(time=self._epoch + (e.time or 0.0)) for e in self._parser.feed(lines))
        return [LogEntries(time, GROUP, entries)] if entries and self._scenario.logged else []

    def _replies(self, time: float) -> list[Record]:
        if not self._scenario.polled:
            return []
        counters = {
            "prompt_tokens_total": self._processed,
            "prompt_tokens_cached_total": self._cached,
            "tokens_predicted_total": self._generated,
            "tokens_predicted_seconds_total": self._decode_s,
            "n_decode_total": self._passes,
            "spec_decode_num_drafts_total": self._drafts,
            "spec_decode_num_draft_tokens_total": self._drafted,
            "spec_decode_num_accepted_tokens_total": sum(self._by_position),
            "requests_processing": len(self._tasks),
            "requests_deferred": 0,
        }
        for position, total in enumerate(self._by_position):
            counters[f'spec_decode_num_accepted_tokens_per_pos_total{{position="{position}"}}'] = total
        bodies = {
            "/metrics": "".join(f"llamacpp:{name} {value:g}\n" for name, value in counters.items()),
            "/slots": json.dumps([self._slot(slot) for slot in range(self._scenario.slots)]),
        }
        return [
            Reply(time, GROUP, "", LLAMA_CPP, path, ROUTES[LLAMA_CPP][path].scrub(body))
            for path, body in bodies.items()
        ]

    def _slot(self, slot: int) -> dict[str, object]:
        task = self._tasks.get(slot)
        state = {
            "id": slot,
            "n_ctx": _CONTEXT,
            "speculative": bool(self._scenario.draft_length),
            "is_processing": bool(task),
        }
        if task is None:
            return dict(state)
        progress = {"n_prompt_tokens_processed": task.processed, "n_prompt_tokens_cache": task.job.cached}
        return {
            **state,
            **progress,
            "id_task": task.number,
            "next_token": [{"has_next_token": True, "n_decoded": task.generated}],
        }

    def _gpus(self, time: float, conditions: Conditions) -> list[Record]:
        # A long pass ends in a later second, and the card is at work all through it.
        load = 0.99 if self._tasks else min(0.99, self._busy_s)
        limit = conditions.limit_w
        power = round(25 + load * (min(limit, 338.0) - 25) - self._random.uniform(0, 4), 1)
        self._temperature += (power / 7.2 - self._temperature) * 0.06
        self._energy_j += power
        sample = GpuSample(
            "",
            0,
            "Simulated RTX 3090",
            driver="simulated",
            power_w=power,
            limit_w=limit,
            default_limit_w=_DEFAULT_LIMIT_W,
            energy_j=round(self._energy_j, 1),
            temperature_c=round(31 + self._temperature),
            slowdown_c=93,
            memory_used=round(20.4 * _GIB),
            memory_total=24 * _GIB,
            processes=((_PID, round(19.9 * _GIB)),),
            load=round(load, 2),
            clock_mhz=round(1770 * conditions.speed / 15) * 15 if load else 210,
            max_clock_mhz=2100,
            memory_clock_mhz=9501,
            peak_bytes_per_s=936e9,
            throttles=("power",),
            pcie_gen=4,
            pcie_max_gen=4,
            pcie_width=16,
            pcie_max_width=16,
            fan=round(0.3 + self._temperature / 90, 2),
        )
        gpus = tuple(sample._replace(key=f"simulated-{index}", index=index) for index in range(self._scenario.gpus))
        return [GpuReading(time, "", gpus)] if gpus else []
