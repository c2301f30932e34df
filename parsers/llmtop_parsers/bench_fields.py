"""Rows out of the named fields that llama-bench and the tools like it print."""

import re
from collections.abc import Mapping

from llmtop_parsers.bench_row import BenchRow
from llmtop_parsers.text import model_name, printable

Fields = Mapping[str, str]

# What llama-bench uses where its Markdown has no column. That of "fa" depends on the build: see `flash_attention`.
DEFAULTS = {
    "n_cpu_moe": "0",
    "cpu_mask": "0x0",
    "cpu_strict": "0",
    "poll": "50",
    "n_batch": "2048",
    "n_ubatch": "512",
    "type_k": "f16",
    "type_v": "f16",
    "main_gpu": "0",
    "sm": "layer",
    "nkvo": "0",
    "dev": "auto",
    "ts": "0.00",
    "ot": "none",
    "mmap": "1",
    "dio": "0",
    "lm": "auto",
    "lazy_mode": "auto",
    "rpk": "1",
    "embd": "0",
    "nopo": "0",
    "noh": "0",
    "fitt": "0",
    "fitc": "0",
}
_FIRST_BUILD_WITH_AUTO_FA = 9437
# The other formats' names for Markdown's columns.
_COLUMNS = {
    "model_type": "model",
    "model_filename": "file",
    "backends": "backend",
    "n_threads": "threads",
    "n_gpu_layers": "ngl",
    "split_mode": "sm",
    "no_kv_offload": "nkvo",
    "flash_attn": "fa",
    "devices": "dev",
    "tensor_split": "ts",
    "tensor_buft_overrides": "ot",
    "use_mmap": "mmap",
    "use_direct_io": "dio",
    "load_mode": "lm",
    "repack": "rpk",
    "embeddings": "embd",
    "no_op_offload": "nopo",
    "no_host": "noh",
    "fit_target": "fitt",
    "fit_min_ctx": "fitc",
}
_NOT_SETTINGS = frozenset(
    {"", "build_commit", "build_number", "cpu_info", "gpu_info", "model_size", "model_n_params", "params"}
    | {"n_prompt", "n_gen", "n_depth", "test", "test_time", "avg_ns", "stddev_ns", "avg_ts", "stddev_ts", "t/s"}
    | {"rss_hwm_mib", "vram_delta_mib", "n_text"}
    | {"samples_ns", "samples_ts", "pp", "tg", "pl", "n_kv", "t_pp", "speed_pp", "t_tg", "speed_tg", "t", "speed"}
)
_MIB = 1 << 20
_GIB = 1 << 30
_MAX_SETTINGS = 100
_MAX_TEXT_CHARS = 200
_MAX_NUMBER = 1e15

_TEST = re.compile(r"(?:pp ?\d{1,9}(?:\+tg ?\d{1,9})?|tg ?\d{1,9})(?: ?@ ?(?:d|pp)\d{1,9})?")
_BENCHY_TEST = re.compile(r"((?:pp|tg)\d{1,9}|ctx_(?:pp|tg))(?: ?@ ?(d\d{1,9}))?(?: ?(\(c\d{1,9}\)))?")
# A wrong code page turns ± into one to three other characters.
_RATE = re.compile(r"([\d.,]+)(?: ?[^\d., ]{1,8} ?([\d.,]+))?")
_GROUPED = re.compile(r"\d{1,3}(?:,\d{3})+\.\d+|\d{1,3}(?:\.\d{3})+,\d+|\d{1,3}(?:[,.]\d{3}){2,}")
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2},\d{3}")
_GROUPED_WHOLE = re.compile(r"[1-9]\d{0,2}(?:[,. ]\d{3})+")
_ZERO_DECIMALS = re.compile(r"(-?\d+)[.,]0+")
_BUILD_NUMBER = re.compile(r"\((\d{1,9})\)$")
_ADDRESS = re.compile(r"(?<![\w.-])[\w.-]+:\d{2,5}\b")


def number(text: str) -> float:
    """Reads a number, also as a spreadsheet writes it. Raises ValueError."""
    if _AMBIGUOUS.fullmatch(text):
        raise ValueError(f"the comma in {text} may mark thousands or decimals")
    plain = text.replace(" ", "")
    if _GROUPED.fullmatch(plain):
        plain = plain.replace(plain.lstrip("0123456789")[0], "")
    try:
        value = float(plain.replace(",", "."))
    except ValueError:
        raise ValueError(f"'{shown(text)}' is not a number") from None
    if not 0 <= value < _MAX_NUMBER:
        raise ValueError(f"{shown(text)} is out of range")
    return value


def _whole(text: str) -> str:
    """A whole number without the marks that a spreadsheet adds. Other text is left alone."""
    if _GROUPED_WHOLE.fullmatch(text):
        return re.sub(r"\D", "", text)
    found = _ZERO_DECIMALS.fullmatch(text)
    return found[1] if found else text


def shown(text: str) -> str:
    """Returns a field as it may be shown: short, printable, and without the host that an RPC device's name holds."""
    return printable(_ADDRESS.sub("remote", text[:_MAX_TEXT_CHARS]))


def is_test(text: str) -> bool:
    return _TEST.fullmatch(text) is not None


def is_benchy_test(text: str) -> bool:
    return _BENCHY_TEST.fullmatch(text) is not None


def build_name(commit: str, build_number: str) -> str:
    return shown(f"{commit} ({_whole(build_number)})") if commit and build_number else shown(commit or build_number)


def flash_attention(settings: Fields, build: str) -> str:
    """Returns what llama-bench's Markdown means by no "fa" column."""
    found = _BUILD_NUMBER.search(build)
    # A build from a tarball or a shallow clone has the number 0 or 1.
    if found and int(found[1]) > 1:
        return "auto" if int(found[1]) >= _FIRST_BUILD_WITH_AUTO_FA else "0"
    # Only newer builds print these. The older default for ngl is 99.
    is_newer = settings.get("ngl") == "-1" or not settings.keys().isdisjoint({"lm", "lazy_mode"})
    return "auto" if is_newer else "0"


def _setting(name: str, value: str) -> str:
    if name == "file":
        return model_name(value).rpartition("/")[2]
    if name == "ts":
        return DEFAULTS["ts"] if _whole(value) == "0" else shown(value)
    value = _whole(value)
    if name == "fa" and value == "-1":
        return "auto"
    return {"true": "1", "false": "0"}.get(value.lower()) or shown(value if name == "ot" else model_name(value))


def _settings(fields: Fields) -> tuple[tuple[str, str], ...]:
    named = {_COLUMNS.get(key, key): value for key, value in fields.items() if key not in _NOT_SETTINGS and value}
    if fields.get("model_size"):
        size = _count(fields, "model_size")
        named["size"] = f"{size / _MIB:.2f} MiB" if size < _GIB else f"{size / _GIB:.2f} GiB"
    return tuple((shown(name), _setting(name, value)) for name, value in named.items())[:_MAX_SETTINGS]


def _rate(text: str) -> float:
    value = number(text)
    if not round(value, 2):
        raise ValueError("its rate is 0")
    return value


def _count(fields: Fields, key: str) -> int:
    return int(number(_whole(fields.get(key) or "0")))


def _mean_and_deviation(cell: str) -> tuple[str, str]:
    found = _RATE.fullmatch(cell)
    if not found:
        raise ValueError(f"'{shown(cell)}' is not a rate")
    return found[1], found[2] or ""


def _optional(text: str) -> float | None:
    return number(text) if text else None


def markdown_row(fields: Fields) -> BenchRow:
    mean, deviation = _mean_and_deviation(fields["t/s"])
    test = fields["test"].replace(" ", "").replace("@", " @ ")
    return BenchRow("llama-bench", test, _rate(mean), _optional(deviation), settings=_settings(fields))


def benchy_row(fields: Fields) -> BenchRow:
    """Builds a row from the fields of llama-benchy's CSV."""
    found = _BENCHY_TEST.fullmatch(fields.get("test_name", ""))
    if not found:
        raise ValueError(f"'{shown(fields.get('test_name', ''))}' is not a test")
    measured, depth, concurrency = found.groups()
    ttft_ms = _optional(fields.get("e2e_ttft_mean", ""))
    return BenchRow(
        "llama-benchy",
        " ".join(filter(None, [measured, depth and f"@ {depth}", concurrency])),
        _rate(fields.get("t_s_mean", "")),
        _optional(fields.get("t_s_std", "")),
        settings=_settings({"model": fields.get("model", "")}),
        # Without --concurrency it is the same figure again.
        tokens_per_s_per_request=_optional(fields.get("t_s_req_mean", "")) if concurrency else None,
        ttft_s=None if ttft_ms is None else ttft_ms / 1000,
    )


def benchy_markdown_row(cells: Fields) -> BenchRow:
    mean, deviation = _mean_and_deviation(cells.get("t/s (total)") or cells.get("t/s", ""))
    fields = {"model": cells.get("model", ""), "test_name": cells["test"], "t_s_mean": mean, "t_s_std": deviation}
    for column, key in (("t/s (req)", "t_s_req_mean"), ("e2e_ttft (ms)", "e2e_ttft_mean")):
        if cells.get(column):
            fields[key] = _mean_and_deviation(cells[column])[0]
    return benchy_row(fields)


def full_row(fields: Fields, repeats: int | None = None) -> BenchRow:
    """Builds a row from the fields of llama-bench's CSV, JSON or SQL."""
    counts = {"pp": _count(fields, "n_prompt"), "tg": _count(fields, "n_gen")}
    test = "+".join(f"{kind}{count}" for kind, count in counts.items() if count)
    if not test:
        raise ValueError("it has no n_prompt and no n_gen")
    if depth := _count(fields, "n_depth"):
        test += f" @ d{depth}"
    return BenchRow(
        "llama-bench",
        test,
        _rate(fields.get("avg_ts", "")),
        number(fields["stddev_ts"]) if fields.get("stddev_ts") else None,
        repeats,
        _settings(fields),
        build_name(fields.get("build_commit", ""), fields.get("build_number", "")),
        shown(fields.get("cpu_info", "")),
        shown(fields.get("gpu_info", "")),
    )


def sweep_rows(fields: Fields) -> list[BenchRow]:
    """Builds the rows of a llama-sweep-bench line: a batch of prompt and a reply, at one depth.

    Their sizes follow from -ub. They are settings, so that sweeps with different ones match depth by depth.
    """
    sizes = {"pp_tokens": str(_count(fields, "pp")), "tg_tokens": str(_count(fields, "tg"))}
    settings = _settings({**fields, **sizes})
    depth = _count(fields, "n_kv")
    rates = {kind: _rate(fields.get(f"speed_{kind}", "")) for kind in ("pp", "tg")}
    return [
        BenchRow("llama-sweep-bench", f"{kind} @ d{depth}", rate, repeats=1, settings=settings)
        for kind, rate in rates.items()
    ]


def batched_rows(fields: Fields) -> list[BenchRow]:
    """Builds the rows of a llama-batched-bench line: the prompts, the generation and both, over all its sequences."""
    prompt = _count(fields, "pp")
    generated = _count(fields, "tg")
    sequences = _count(fields, "pl")
    tests = {}
    if prompt:
        tests["speed_pp"] = f"pp{prompt} × {sequences} (tg{generated})"
    if generated:
        tests["speed_tg"] = f"tg{generated} × {sequences} (pp{prompt})"
    if prompt and generated:
        tests["speed"] = f"pp{prompt}+tg{generated} × {sequences}"
    settings = _settings(fields)
    return [
        BenchRow("llama-batched-bench", test, _rate(fields.get(key, "")), repeats=1, settings=settings)
        for key, test in tests.items()
    ]
