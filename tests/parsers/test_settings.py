import json
import shlex
import typing

import pytest

from llmtop import records
from llmtop_parsers import events as ev
from llmtop_parsers.command import parse_command
from llmtop_parsers.engines import ENGINES, ROUTES
from llmtop_parsers.log import LogParser
from llmtop_parsers.messages import parse_message
from llmtop_parsers.settings import digest
from tests.support.logs import capture_text


def settings_of(command, environment=None, engine="llama.cpp", configs=()):
    return dict(parse_command(shlex.split(command), environment or {}, engine, configs).settings)


def logged(lines, child=""):
    """The first value of each setting. Every entry must read back from its kept text, with no secret in that."""
    settings = {}
    for entry in LogParser().feed(lines):
        assert "SECRET" not in entry.text
        assert parse_message(entry.text) == (entry.event, entry.text)
        if isinstance(entry.event, ev.Facts) and entry.child == child:
            settings = dict(entry.event.settings or ()) | settings
    return settings


@pytest.mark.parametrize(
    ("command", "settings"),
    [
        ("-ub 64", {"--ubatch-size": "64"}),
        ("--ubatch_size=64 -ub 32", {"--ubatch-size": "32"}),
        ("--draft-max 2", {"--spec-draft-n-max": "2"}),
        ("-fa -ngl -1", {"--flash-attn": "on", "--n-gpu-layers": "-1"}),
        ("-fa off --no-mmap --mlock", {"--flash-attn": "off", "--mmap": "off", "--mlock": "on"}),
        ("-ot a=CPU -ot b=CUDA0 -ts 3/1", {"--override-tensor": "a=CPU,b=CUDA0", "--tensor-split": "3,1"}),
        ("-md SECRET/small.gguf", {"--spec-draft-model": "small"}),
        (r"-md 'C:\SECRET\small.gguf'", {"--spec-draft-model": "small"}),
        ("--api-key SECRET -m /SECRET/a.gguf -c SECRET -ctk /SECRET -b", {}),
        ("--chat-template '-c 9'", {"--chat-template": digest("-c 9")}),
    ],
)
def test_a_command_line_gives_long_names_and_no_secret(command, settings):
    assert settings_of(command) == settings


def test_the_command_line_wins_over_the_environment_and_that_over_the_config_files():
    configs = ["[*]\nc = 1\nb = 1\nub = 1\nt = 1", "\ufeffc=2\r\nb=2\r\nubatch-size = 2 ; why\r\n[other]\r\nt = 9"]
    found = settings_of("-c 4", {"LLAMA_ARG_CTX_SIZE": "3", "LLAMA_ARG_BATCH": "3"}, configs=configs)
    assert found == {"--ctx-size": "4", "--batch-size": "3", "--ubatch-size": "2", "--threads": "1"}


def test_a_config_file_says_how_to_reach_the_server_and_that_it_sleeps():
    config = "sleep-idle-seconds = 60\nport = 9000\nLLAMA_ARG_HOST = a.sock,10.0.0.1\nlog-file = /var/a.log"
    found = parse_command([], {}, "llama.cpp", [config])
    assert (found.sleeps, found.port, found.host, found.log_file) == (True, 9000, "10.0.0.1", "/var/a.log")
    assert parse_command([], {}, "vllm", [config]).port is None


def test_one_engines_key_does_not_go_to_another():
    keys = {name: parse_command([], {"VLLM_API_KEY": "k"}, name).api_key for name in ENGINES}
    assert {name for name, key in keys.items() if key} == {"vllm"}


def test_vllm_has_the_same_names_on_its_command_line_and_in_its_log():
    draft = {"model": "/SECRET/small", "num_speculative_tokens": 3}
    printed = {"api_key": ["SECRET"], "chat_template": "dtype='SECRET'", "enable_prefix_caching": False}
    expected = {
        "--enable-prefix-caching": "off",
        "--speculative-config.model": "small",
        "--speculative-config.num-speculative-tokens": "3",
    }
    command = f"vllm serve m --no-enable-prefix-caching --speculative-config '{json.dumps(draft)}'"
    assert settings_of(command, engine="vllm") == expected
    in_log = logged([f"non-default args: {printed | {'speculative_config': draft}}"])
    assert in_log.pop("--chat-template").startswith("#") and in_log == expected


@pytest.mark.parametrize(
    "args",
    [
        "ServerArgs(model_path='/SECRET/m', api_key='SECRET', tp_size=2, quantization=None)",
        "{'model_path': '/SECRET/m', 'api_key': 'SECRET', 'tp_size': 2, 'quantization': None}",
    ],
)
def test_sglang_prints_its_arguments_in_two_forms(args):
    assert logged([f"[2026-12-20 10:00:00] server_args={args}"]) == {"--tp-size": "2"}


def test_ollama_has_variables():
    assert settings_of("", {"OLLAMA_FLASH_ATTENTION": "1", "OLLAMA_MODELS": "/SECRET"}, "ollama") == {
        "OLLAMA_FLASH_ATTENTION": "on"
    }


@pytest.mark.parametrize("rewrite", [one for engine in ENGINES.values() for one in engine.log_rewrites])
def test_each_rewrite_turns_its_sample_into_lines_that_rules_read(rewrite):
    lines = rewrite.rewrite(*rewrite.compile().match(rewrite.sample).groups())
    assert lines and all(map(parse_message, lines))
    assert "/models" not in "".join(lines)
    assert [entry.text for entry in LogParser().feed([rewrite.sample])][1:] == lines


def test_a_real_log_gives_the_targets_settings():
    found = logged(capture_text("b7423-draft-mixed").splitlines())
    expected = {"--ctx-size": "4096", "--batch-size": "2048", "--cache-type-k": "f16", "--threads": "1"}
    assert expected.items() <= found.items()


def test_a_router_prints_its_childs_command_line():
    assert logged(capture_text("2026-12-router").splitlines(), "dense")["--ctx-size"] == "2048"


@pytest.mark.parametrize("name", ["b5649-draft-mixed", "b8646-draft-mixed", "b9222-mtp-mixed", "2026-12-mtp-mixed"])
def test_start_up_lines_all_come_before_the_model_is_loaded(name):
    events = [entry.event for entry in LogParser().feed(capture_text(name).splitlines())]
    starts = [index for index, event in enumerate(events) if isinstance(event, ev.Facts) and event.starting]
    assert starts and max(starts) < [type(event) for event in events].index(ev.Lifecycle)


def test_a_forged_line_of_settings_is_checked_too():
    assert logged(['llmtop: settings {"--api-key": "SECRET", "--threads": "2", "--ctx-size": []}']) == {
        "--threads": "2"
    }
    assert parse_message("llmtop: settings [") is None


@pytest.mark.parametrize(
    ("engine", "path", "reply"),
    [
        ("llama.cpp", "/models", {"args": ["--api-key", "SECRET", "-ub", "64", "--no-mmap"]}),
        ("llama.cpp", "/models", {"preset": "[a]\nubatch-size = 64\nno-mmap = 1\nmodel = /SECRET/a.gguf\n"}),
        ("llama-swap", "/running", {"cmd": "llama-server -ub 64\n# -c 9\n--no-mmap --chat-template 'a -ctk SECRET'"}),
    ],
)
def test_a_childs_settings_survive_scrubbing(engine, path, reply):
    listed = {"data": [{"id": "a", "status": {"value": "loaded", **reply}}]}
    running = {"running": [{"model": "a", "state": "ready", **reply}]}
    route = ROUTES[engine][path]
    kept = route.scrub(json.dumps(listed | running))
    assert "SECRET" not in kept
    assert route.parse(kept)[-1].models[0].settings[-2:] == (("--mmap", "off"), ("--ubatch-size", "64"))


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_the_time_of_a_process_start_is_read_but_names_no_engine(engine):
    route = ROUTES[engine]["/metrics"]
    started = "process_start_time_seconds 1.7e+09\n"
    events = route.parse(route.scrub(f"{started}{engine}:generation_tokens_total 5\n"))
    assert events[1].process_started_at == 1.7e9
    with pytest.raises(ValueError, match="none of the expected"):
        route.scrub(started)


def test_a_recorded_reply_may_name_any_engine_of_the_registry_and_no_other():
    assert typing.get_args(typing.get_type_hints(records.Reply)["engine"]) == tuple(ENGINES)
