"""What the fuzzer aims at: each reader, with its seeds and its dictionary. Nothing here needs atheris."""

import contextlib
import gzip
import json
import math
import random
import re
import struct
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from llmtop.commands.bench_input import table_in
from llmtop.comparison import llama_bench
from llmtop.errors import UserError
from llmtop.figures.json_form import to_json
from llmtop.recording import Recording, header_line
from llmtop.reports.report import report_of
from llmtop.sources.model_file import HeaderError, read_gguf
from llmtop.sources.model_file_sizes import sizes_of
from llmtop.sources.spec import parse_targets
from llmtop_parsers.log import LogParser
from llmtop_parsers.messages import RULES
from llmtop_parsers.text import LineSplitter
from tests.support import damage, fuzz_cases
from tests.support.logs import new_run
from tests.support.tools import REPOSITORY
from tests.support.wrapping import WRAPPERS, wrapped

_DATA = REPOSITORY / "tests/data"
_SEED_BYTES = 3000
_SEEDS_OF_A_FILE = 6
_WORD = re.compile(rb"[A-Za-z_][\w./-]{2,40}")
_ODD_WORDS = [text.encode() for text in (*damage.ODD_NUMBERS, *damage.ODD_TEXT, "NaN", "1e999", "1e-320", "null")]
# Forms of line that no saved log has.
_OTHER_LOG_FORMS = (
    b'INFO [ launch_slot_with_task] slot is processing task | tid="1" timestamp=1716000000 id_slot=0 id_task=7',
    b'{"timestamp":1716000000,"level":"INFO","function":"update_slots","msg":"slot released","id_slot":0,"id_task":7}',
    b'{"__REALTIME_TIMESTAMP":"1716000000000000","MESSAGE":"srv  update_slots: all slots are idle"}',
    b"[2026-05-20 10:00:00 DP1 PP0] Decode batch, #running-req: 1, gen throughput (token/s): 9.50, #queue-req: 0",
)
# Ids, in which -1 means unknown, an exit status, places on a clock, and temperatures.
_MAY_BE_NEGATIVE = re.compile(r"slot|task|status|time|shift|\w+_c")


class Target(NamedTuple):
    # Takes an input, and a path at which it may save it. It raises only if llmtop is at fault.
    read: Callable[[bytes, Path], None]
    seeds: Callable[[], Iterable[bytes]]
    words: Callable[[], Iterable[bytes]]
    is_text: bool = True


def _check_figures(value: object, name: str = "") -> None:
    """Asserts that all numbers in a value are finite, and that no figure is negative."""
    if isinstance(value, int | float):
        assert math.isfinite(value), f"{name}: {value}"
        assert value >= 0 or _MAY_BE_NEGATIVE.fullmatch(name), f"{name}: {value}"
    elif isinstance(value, dict):
        for key, item in value.items():
            _check_figures(item, key)
    elif hasattr(value, "_asdict"):
        _check_figures(value._asdict())
    elif isinstance(value, list | tuple):
        for item in value:
            _check_figures(item, name)


def _contents(*patterns: str) -> Iterator[bytes]:
    for path in sorted(path for pattern in patterns for path in _DATA.glob(pattern)):
        yield gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def _pieces(data: bytes) -> list[bytes]:
    """Returns a few short runs of whole lines, from all over a file."""
    pieces = [b""]
    for line in data.splitlines(keepends=True):
        if len(pieces[-1]) > _SEED_BYTES:
            pieces.append(b"")
        pieces[-1] += line
    return pieces[:: math.ceil(len(pieces) / _SEEDS_OF_A_FILE)]


def _words_in(texts: Iterable[bytes]) -> list[bytes]:
    return [*_ODD_WORDS, *(word for text in texts for word in _WORD.findall(text))]


def _read_log(data: bytes, _: Path) -> None:
    parser = LogParser()
    _check_figures(parser.feed(LineSplitter().feed(data, final=True)))
    _check_figures(list(parser.clocks().values()), "time")


def _rule_samples() -> list[bytes]:
    return [f"{rule.sample}\nslot f: id 0 | task 1 | {rule.sample}\n".encode() for rule in RULES]


def _log_seeds() -> Iterator[bytes]:
    pieces = [piece for log in _contents("*/*/server.log.gz", "cases/*.log") for piece in _pieces(log)]
    yield from pieces
    yield from _rule_samples()
    yield from _OTHER_LOG_FORMS
    rng = random.Random(0)
    for name in WRAPPERS:
        for piece in rng.sample(pieces, 8):
            yield wrapped(piece.decode(), name).encode()


def _log_words() -> list[bytes]:
    keys = b"MESSAGE __REALTIME_TIMESTAMP message asctime timestamp msg function level id_slot id_task"
    prefixes = [b"INFO [ f] ", b" | tid=1 ", b"stderr P ", b"[ 80] ", b"1790000000.123 ", b"Parsing input", b"DP1] "]
    prefixes += [wrapped("@", name).encode().partition(b"@")[0] for name in WRAPPERS]
    return [*_words_in([*_rule_samples(), keys]), *prefixes]


def _read_bench(data: bytes, path: Path) -> None:
    path.write_bytes(data)
    with contextlib.suppress(UserError):
        table, _ = table_in(parse_targets([str(path)]))
        if table is None:
            return
        _check_figures(table)
        run = new_run()
        for result in table:
            run.apply(result)
        report = report_of(run, 0)
        _check_figures(to_json(report))
        _check_figures(to_json(llama_bench.compare([llama_bench.BenchSide("run", report, report.bench)])))


def _bench_seeds() -> Iterator[bytes]:
    for data in _contents("bench/*"):
        yield _pieces(data)[0]
        yield _pieces(data)[0].replace(b"|", b"\t").replace(b'","', b'";"')


def _read_gguf(data: bytes, path: Path) -> None:
    path.write_bytes(data)
    with contextlib.suppress(HeaderError):
        sizes = sizes_of(read_gguf(path))
        _check_figures(sizes)
        assert max(sizes.read_bytes, sizes.table_bytes) <= sizes.weights_bytes <= len(data), f"sizes: {sizes}"


def _gguf_text(words: str) -> bytes:
    return struct.pack("<Q", len(words)) + words.encode()


def _gguf_of(architecture: str) -> bytes:
    """Returns a small model with each key and each kind of tensor that we read."""
    counts = {"block_count": 3, "embedding_length": 64, "attention.head_count": 4, "attention.sliding_window": 8}
    counts |= {"expert_count": 4, "expert_used_count": 2, "nextn_predict_layers": 1, "attention.shared_kv_layers": 0}
    counts |= {"attention.key_length": 16, "attention.value_length_swa": 8}
    pairs = [_gguf_text(f"{architecture}.{key}") + struct.pack("<II", 4, count) for key, count in counts.items()]
    pairs += [
        _gguf_text("general.architecture") + struct.pack("<I", 8) + _gguf_text(architecture),
        _gguf_text("general.alignment") + struct.pack("<II", 4, 32),
        _gguf_text(f"{architecture}.attention.head_count_kv") + struct.pack("<IIQ3I", 9, 4, 3, 2, 0, 2),
        _gguf_text(f"{architecture}.attention.sliding_window_pattern") + struct.pack("<IIQ3?", 9, 7, 3, 0, 1, 0),
        _gguf_text("tokenizer.ggml.tokens") + struct.pack("<IIQ", 9, 8, 2) + _gguf_text("a") + _gguf_text("b"),
    ]
    names = ("token_embd", "output", "blk.0.attn_k", "blk.1.ffn_up_exps", "blk.2.attn_qkv")
    tensors = [_gguf_text(f"{name}.weight") + struct.pack("<IQIQ", 1, 8, 0, 32 * at) for at, name in enumerate(names)]
    return b"".join([b"GGUF", struct.pack("<IQQ", 3, len(tensors), len(pairs)), *pairs, *tensors, bytes(192)])


def _gguf_seeds() -> list[bytes]:
    return [_gguf_of(architecture) for architecture in ("llama", "qwen35moe", "gemma3", "gemma4", "mamba")]


def _gguf_words() -> list[bytes]:
    return [*_words_in(_gguf_seeds()), *(struct.pack("<Q", count) for count in fuzz_cases.ODD_COUNTS)]


def _read_recording(data: bytes, path: Path) -> None:
    """The lines stay unpacked, and get a sound header, so that each mutation reaches the decoder."""
    path.write_bytes(header_line() + data)
    run = new_run()
    for record in Recording(path).records():
        _check_figures(record)
        run.apply(record)
    run.finish()
    _check_figures(to_json(report_of(run, 0)))


def _recording_seeds() -> Iterator[bytes]:
    for data in _contents("recordings/*.gz", "engines/*/*.jsonl.gz", "released/*/run.jsonl.gz"):
        pieces = _pieces(data.partition(b"\n")[2])
        yield from pieces
        # A later piece says little without the start, which tells of the sources.
        yield from (pieces[0] + piece for piece in pieces[1:])
    row = {"tool": "llama-bench", "test": "tg16", "tokens_per_s": 9.5, "stdev": 0.5, "repeats": 3}
    yield json.dumps({"type": "bench", "time": 1.0, "row": row}).encode() + b"\n"


def _use_program(data: bytes, _: Path) -> None:
    """The input only seeds a case, which damages a sample itself and takes it through the commands and the screen."""
    rng = random.Random(data)
    with tempfile.TemporaryDirectory() as folder:
        shown = rng.choice(fuzz_cases.CASES)(rng, Path(folder))
    assert damage.CONTROLS.isdisjoint(shown), "a control character would reach the terminal"


TARGETS = {
    "log": Target(_read_log, _log_seeds, _log_words),
    "bench": Target(_read_bench, _bench_seeds, lambda: _words_in(_bench_seeds())),
    "gguf": Target(_read_gguf, _gguf_seeds, _gguf_words, is_text=False),
    "recording": Target(_read_recording, _recording_seeds, lambda: _words_in(_recording_seeds())),
    "program": Target(_use_program, lambda: [b"0"], list, is_text=False),
}
