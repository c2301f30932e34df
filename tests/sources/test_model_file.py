"""Our reader of GGUF headers, on files that the `gguf` package writes."""

import asyncio
import random
import struct
import threading

import gguf
import numpy as np
import psutil
import pytest

from llmtop import input_problems
from llmtop.findings.settings import Settings
from llmtop.model.server import Retention
from llmtop.records import CacheWidth, Placement
from llmtop.run import Run
from llmtop.sources import model_files
from llmtop.sources.hub import Hub
from llmtop.sources.model_file import HeaderError, read_gguf
from llmtop.sources.model_file_sizes import sizes_of

MATRIX = 32 * 64 * 4


def write(path, architecture="llama", *, tied=False, experts=0, per_file=0, keys=None):
    out = gguf.GGUFWriter(path, architecture, split_max_tensors=per_file)
    out.add_block_count(6)
    out.add_embedding_length(64)
    out.add_head_count(4)
    out.add_head_count_kv(2)
    out.add_token_list([f"word{number}" for number in range(50)])
    out.add_token_scores([0.0] * 2000)
    out.add_chat_template("x" * 2000)
    out.add_expert_count(experts)
    out.add_expert_used_count(min(2, experts))
    for key, value in (keys or {}).items():
        add = out.add_array if isinstance(value, list) else out.add_uint32
        add(f"{architecture}.{key}", value)
    matrix = np.ones((32, 64), np.float32)
    for name in ["token_embd"] if tied else ["token_embd", "output"]:
        out.add_tensor(f"{name}.weight", matrix)
    for layer in range(6):
        out.add_tensor(f"blk.{layer}.attn_k.weight", matrix)
        if experts:
            out.add_tensor(f"blk.{layer}.ffn_up_exps.weight", np.stack([matrix] * experts))
    quantised = gguf.quantize(matrix, gguf.GGMLQuantizationType.Q8_0)
    out.add_tensor("v.patch.weight", quantised, raw_dtype=gguf.GGMLQuantizationType.Q8_0)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
    return path


def test_it_agrees_with_the_gguf_package(tmp_path):
    path = write(tmp_path / "m.gguf", experts=8)
    ours = read_gguf(path)
    theirs = gguf.GGUFReader(path)
    assert ours.tensor_bytes == {tensor.name: tensor.n_bytes for tensor in theirs.tensors}
    numbers = {key: field.contents() for key, field in theirs.fields.items() if key.startswith("llama.")}
    assert len(numbers) == 6 and numbers.items() <= ours.metadata.items()


@pytest.mark.parametrize(("options", "matrices"), [({}, 7), ({"tied": True}, 7), ({"experts": 8}, 7 + 6 * 2)])
def test_a_step_reads_the_output_matrix_and_the_active_experts(tmp_path, options, matrices):
    assert sizes_of(read_gguf(write(tmp_path / "m.gguf", **options))).read_bytes == matrices * MATRIX


def test_a_split_model_equals_a_whole_one(tmp_path):
    whole = sizes_of(read_gguf(write(tmp_path / "whole.gguf")))
    write(tmp_path / "m.gguf", per_file=3)
    assert sizes_of(read_gguf(tmp_path / "m-00001-of-00003.gguf")) == whole


def test_layers_with_a_window_are_kept_apart(tmp_path):
    header = sizes_of(read_gguf(write(tmp_path / "m.gguf", "gemma3", keys={"attention.sliding_window": 512})))
    assert (header.full, header.windowed, header.window) == (CacheWidth(32, 32), CacheWidth(160, 160), 512)


def test_a_header_may_list_its_windows_and_share_caches(tmp_path):
    keys = {
        "attention.sliding_window": 512,
        "attention.sliding_window_pattern": [True, True, False] * 2,
        "attention.key_length_swa": 8,
        "attention.shared_kv_layers": 2,
    }
    header = sizes_of(read_gguf(write(tmp_path / "m.gguf", "gemma4", keys=keys)))
    assert (header.full, header.windowed) == (CacheWidth(32, 32), CacheWidth(48, 96))


def test_an_unknown_architecture_has_weights_but_no_cache(tmp_path):
    header = sizes_of(read_gguf(write(tmp_path / "m.gguf", "deepseek2")))
    assert header.full is None and header.read_bytes == 7 * MATRIX


@pytest.mark.parametrize(
    "start",
    [
        struct.pack("<QQ", 1 << 40, 1),
        struct.pack("<QQQ", 1, 1, 1 << 60),
        struct.pack("<QQQIIQ", 1, 1, 0, 9, 8, 1 << 40),
        struct.pack("<QQQIIQ", 1, 1, 0, 9, 4, 1 << 62),
    ],
    ids=["tensors", "key", "texts", "numbers"],
)
def test_a_huge_header_is_refused(tmp_path, start):
    (tmp_path / "m.gguf").write_bytes(b"GGUF\3\0\0\0" + start)
    with pytest.raises(HeaderError, match="too large"):
        read_gguf(tmp_path / "m.gguf")


def test_damage_raises_nothing_but_a_header_error(tmp_path):
    path = write(tmp_path / "m.gguf", experts=2)
    clean = path.read_bytes()
    places = [index for index in range(gguf.GGUFReader(path).data_offset) if any(clean[index : index + 8])]
    chance = random.Random(1)
    refused = 0
    for _ in range(400):
        damaged = bytearray(clean)
        for index in chance.sample(places, 3):
            damaged[index] = chance.randrange(256)
        path.write_bytes(damaged)
        try:
            sizes_of(read_gguf(path))
        except HeaderError:
            refused += 1
    assert refused > 100


def test_a_read_that_hangs_costs_a_notice(monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(model_files, "_model_path", lambda *_: released.wait() and None)
    monkeypatch.setattr(model_files, "_TIMEOUT_S", 0.05)
    run = Run(Settings(), Retention())

    async def read():
        files = model_files.ModelFiles(Hub(run.apply))
        process = psutil.Process()
        files.place(Placement(0.0, "server", "", True, (process.pid,)), process)
        async with asyncio.TaskGroup() as tasks:
            files.read_new(tasks)

    asyncio.run(read())
    released.set()
    (notice,) = input_problems.skipped_lines(run.session.servers[0])
    assert notice.startswith("The model's file took over 0.05 s to read")
