"""A fix replaces or drops every spelling of its flags, and leaves all else as it was."""

import shlex

import pytest

from llmtop_parsers.editing import edited, table_of
from llmtop_parsers.fix import Fix

CONTEXT = Fix({"--ctx-size": "8192"})


@pytest.mark.parametrize(
    ("engine", "before", "fix", "after"),
    [
        ("llama.cpp", "-c 512 -cb -cd 64", CONTEXT, "--ctx-size 8192 -cb -cd 64"),
        ("llama.cpp", "--ctx_size 1 -t 2 -c 3", CONTEXT, "--ctx-size 8192 -t 2"),
        ("llama.cpp", "-t 2", CONTEXT, "-t 2 --ctx-size 8192"),
        ("llama.cpp", "--api-key -c -c 1", CONTEXT, "--api-key -c --ctx-size 8192"),
        ("llama.cpp", "--draft-max 9 -t 2", Fix({"--spec-draft-n-max": "2"}), "--spec-draft-n-max 2 -t 2"),
        ("llama.cpp", "--draft 9", Fix({"--draft-max": "2"}), "--draft-max 2"),
        ("llama.cpp", "-cram -1 -t 2", Fix({"--cache-ram": "64"}), "--cache-ram 64 -t 2"),
        ("llama.cpp", "-no-kvu -t 2", Fix({"--kv-unified": None}), "--kv-unified -t 2"),
        ("llama.cpp", "-fa -t 2", Fix({"--flash-attn": "off"}), "--flash-attn off -t 2"),
        ("llama.cpp", "-fa off -t 2", Fix({"--flash-attn": "on"}), "--flash-attn on -t 2"),
        ("llama.cpp", "-fa auto -t 2 -fa", Fix(unset=("--flash-attn",)), "-t 2"),
        ("llama.cpp", "--swa_full", Fix({"--swa-full": None}), "--swa-full"),
        ("llama.cpp", "--kv_unified_per_slot 1", Fix({"--kv-unified-per-slot": "2"}), "--kv-unified-per-slot 2"),
        ("llama.cpp", "--no-cache-prompt -t 9 -tb 9", Fix(unset=("--no-cache-prompt", "--threads")), "-tb 9"),
        ("llama.cpp", "--no-slots --props", Fix({"--slots": None, "--metrics": None}), "--slots --props --metrics"),
        ("llama.cpp", "--no-host --host h", Fix(unset=("--no-host",)), "--host h"),
        ("vllm", "serve --enforce-eager my/model", Fix(unset=("--enforce-eager",)), "serve my/model"),
        ("vllm", "serve --disable-new my/model", Fix(unset=("--disable-new",)), "serve my/model"),
        ("vllm", "serve --max_model_len=1 m", Fix({"--max-model-len": "2"}), "serve --max-model-len=2 m"),
        ("vllm", "--no-enable-prefix-caching", Fix({"--enable-prefix-caching": None}), "--enable-prefix-caching"),
        ("sglang", "-m sglang.launch_server --tp 1", Fix({"--tp-size": "2"}), "-m sglang.launch_server --tp-size 2"),
    ],
)
def test_arguments(engine, before, fix, after):
    edit = edited(engine, ["program", *shlex.split(before)], {}, fix)
    assert (edit.arguments, edit.not_found) == (["program", *shlex.split(after)], [])


@pytest.mark.parametrize("engine", ["llama.cpp", "vllm", "sglang"])
def test_no_listed_spelling_or_variable_survives_being_dropped(engine):
    for flag in table_of(engine).flags:
        spellings = f"{flag.spellings} {flag.negations}".split()
        value = [] if flag.is_switch else ["1"]
        arguments = [word for one in spellings if one.startswith("-") for word in (one, *value)]
        environment = {one: "1" for one in spellings if not one.startswith("-")}
        edit = edited(engine, arguments, environment, Fix(unset=(flag.name,)))
        assert (edit.arguments, edit.environment, edit.old_arguments) == ([], {}, arguments)


def test_variables_that_the_table_does_not_list_are_dropped_too():
    environment = {"LLAMA_ARG_NO_CACHE_IDLE_SLOTS": "1", "LLAMA_ARG_NEW_FLAG": "1", "LLAMA_ARG_PORT": "1"}
    fix = Fix({"--new-flag": "2"}, ("--no-cache-idle-slots", "--threads"), {"GGML_X": "1"})
    edit = edited("llama.cpp", [], environment, fix)
    assert (edit.environment, edit.not_found) == ({"LLAMA_ARG_PORT": "1", "GGML_X": "1"}, ["--threads"])
