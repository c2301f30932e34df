"""A local llama-server that is started again and again, with flags of the test's choosing."""

from llmtop.records import (
    CacheWidth,
    GpuReading,
    LogEntries,
    ModelHeader,
    Placement,
    Status,
    Tick,
)
from llmtop.reports.report import summarise
from llmtop_parsers.command import parse_command
from llmtop_parsers.gpu_sample import GpuSample
from llmtop_parsers.log import LogParser
from tests.support.hosts import EPOCH, GIB, MACHINE, reading
from tests.support.logs import new_run

# With f16, a token of context takes 128 KiB.
HEADER = ModelHeader(4 * GIB, 4 * GIB, 0, False, CacheWidth(32768, 32768))
TOKEN_BYTES = 128 << 10
BUILD_9222 = ("log_info: verbosity = 3 (adjust with the `-lv N` CLI arg)",)
NEWEST = (*BUILD_9222, "srv load_model: context checkpoints enabled, max = 32, min spacing = 8192")


def layout_of(settings, trained):
    """Returns the slots, each one's context, the whole context and whether it is shared, as llama-server has them."""
    is_shared = "--parallel" not in settings or settings.get("--kv-unified") == "on"
    slots = int(settings.get("--parallel", 4))
    whole = int(settings["--ctx-size"])
    each = min(whole if is_shared else whole // slots, trained, int(settings.get("--kv-unified-per-slot", trained)))
    return slots, each, whole, is_shared


class Launches:
    """Prefill takes a millisecond a token. With `free_vram` it runs on a card, and otherwise on the CPU."""

    def __init__(self, *, free_vram=None, free_ram=20 * GIB, trained=131072, header=HEADER, build=BUILD_9222):
        self.run = new_run()
        self.now = float(EPOCH)
        self._machine = MACHINE._replace(available_bytes=free_ram)
        self._free_vram = free_vram
        self._trained = trained
        self._header = header
        self._build = build
        self._pid = 100
        self._task = 0
        self.run.apply(Status(self.now, "rig", "", "log", "ok"))
        self.run.apply(Tick(self.now))

    def log(self, *lines):
        entries = tuple(entry._replace(time=self.now) for entry in LogParser().feed(list(lines)))
        self.run.apply(LogEntries(self.now, "rig", entries))
        return self

    def start(self, flags, model="model.gguf"):
        self._pid += 1
        self.now += 10
        settings = parse_command(flags.split(), {}).settings
        slots, self.context, whole, _ = layout_of(dict(settings), self._trained)
        cache_mib = dict(settings).get("--cache-ram", "8192")
        cap = dict(settings).get("--kv-unified-per-slot")
        self.log(*self._build[:1], f"srv load_model: loading model '{model}'")
        placement = Placement(self.now, "rig", "", True, (self._pid,), settings=settings, started_at=self.now)
        self.run.apply(placement._replace(all_flags_read=True, header=self._header))
        self.log(
            f"llama_context: n_ctx_seq (1) < n_ctx_train ({self._trained}) -- the full capacity",
            *([f"srv load_model: capping per-slot context ({whole}) to --kv-unified-per-slot ({cap})"] if cap else []),
            f"srv load_model: initializing slots, n_slots = {slots}",
            f"slot load_model: id 0 | task -1 | new slot, n_ctx = {self.context}",
            f"srv load_model: prompt cache is enabled, size limit: {cache_mib} MiB"
            if cache_mib != "0"
            else "srv load_model: prompt cache is disabled",
            *self._build[1:],
            "main: model loaded",
        )
        return self._tick()

    def _tick(self):
        calm = {"seconds": 0.0, "cpu_s": 0.0, "active_threads": (), "mapped_bytes": 0, "machine": self._machine}
        self.run.apply(reading(time=self.now, pids=(self._pid,), **calm))
        if self._free_vram is not None:
            used = 24 * GIB - self._free_vram
            memory = {"memory_used": used, "memory_total": 24 * GIB, "memory_free": self._free_vram}
            card = GpuSample("a", 0, "Tesla T4", load=0.9, processes=((self._pid, used),), **memory)
            self.run.apply(GpuReading(self.now, "", (card,)))
        self.run.apply(Tick(self.now))
        return self

    def ask(self, prompt, cached=0, *, shared=None, reply=100, seconds=1.0, drafts=None, lines=()):
        """`shared` is what the slot has in common with the prompt. `drafts` are the tokens accepted and drafted."""
        self._task += 1
        head = f"id 0 | task {self._task} |"
        if prompt > self.context:
            error = f"request ({prompt} tokens) exceeds the available context size ({self.context} tokens)"
            self.now += 1
            return self.log(f"srv send_error: task id = {self._task}, error: {error}")._tick()
        similarity = (cached if shared is None else shared) / prompt
        choice = f"LCP similarity, sim_best = {similarity:.3f}" if similarity > 0.1 else "LRU"
        self.log(f"slot get: id 0 | task -1 | selected slot by {choice}", f"slot launch: {head} processing task")
        self.log(*(f"slot update: {head} {line}" for line in lines))
        read = prompt - cached
        self.now += read / 1000 + seconds
        end = [
            f"prompt eval time = {read:.2f} ms / {read} tokens",
            f"eval time = {seconds * 1000 + self._task / 100:.2f} ms / {reply} tokens",
            *([f"draft acceptance = 0.5 ({drafts[0]} accepted / {drafts[1]} generated)"] if drafts else []),
            f"stop processing: n_tokens = {prompt + reply - 1}, truncated = 0",
        ]
        return self.log(*(f"slot print: {head} {line}" for line in end))._tick()

    def chat(self, turns, *, start=8000, is_read_again=False, between=None):
        """A conversation that grows by 300 tokens a turn. `between` is the size of a side request before each."""
        for turn in range(turns):
            size = start + 300 * turn
            if between and turn:
                self.ask(between)
            self.ask(size, 0 if is_read_again or not turn else size - 201, shared=0 if between else None)
        return self

    @property
    def server(self):
        return self.run.session.servers[0]

    def found(self, kind):
        """Returns the latest launch's finding of this kind, as the JSON report has it."""
        findings = summarise(self.run)["findings"]
        last = len(self.server.launches) - 1
        return next((one for one in findings if one["kind"] == kind and one["launch"] in (last, None)), None)
