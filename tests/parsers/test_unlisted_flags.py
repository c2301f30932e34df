"""Flags that no table lists tell launches apart, and give away no secret."""

import json
import shlex

import pytest

from llmtop.figures.speed_profile import SpeedProfile
from llmtop.model.launches.setup import Setup, differences
from llmtop_parsers.command import parse_command
from llmtop_parsers.engines.llama_cpp.flags import harmless_arguments
from llmtop_parsers.events import Facts
from llmtop_parsers.log import LogParser
from llmtop_parsers.messages import parse_message

BASE = "llama-server -m /home/me/m.gguf -c 4096 "


def settings(flags, environment=None):
    return dict(parse_command(shlex.split(BASE + flags), environment or {}).settings)


def logged(line):
    return {name: value for entry in LogParser().feed([line]) for name, value in entry.event.settings or ()}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("", "--new-switch"),
        ("--new-size 0", "--new-size=8000"),
        ("--new-mode fast", "--new-mode slow"),
        ("--new-shift -1", "--new-shift -2"),
        ("-nw 1", "-nw 2"),
        ("--new-range 1 5", "--new-range 1 6"),
        ("--override-kv a=int:1 --override-kv b=int:1", "--override-kv a=int:2 --override-kv b=int:1"),
        ("--new-max-tokens 5", "--new-max-tokens 6"),
        ("--no-auth -nw 1 -t 1", "--no-auth -t 2"),
    ],
)
def test_launches_that_differ_in_any_flag_have_other_settings(one, other):
    assert settings(one) != settings(other)


def test_a_variable_that_stands_for_an_unlisted_flag_counts_too():
    environment = {"LLAMA_ARG_NEW_SIZE": "5", "LLAMA_ARG_PORT": "1", "LLAMA_ARG_NEW_KEY": "1", "HOME": "/home/me"}
    assert settings("", environment) == {"--ctx-size": "4096", "--new-size": "5"}


def test_an_unlisted_switch_that_is_turned_off_goes_by_its_own_name():
    assert settings("--no-warmup --no-slots") == {"--ctx-size": "4096", "--warmup": "off"}


def test_how_a_server_is_reached_and_watched_is_no_setting():
    flags = "--port 1 --host 0.0.0.0 --metrics --slots -v --log-file a.log --log-timestamps -a name --no-webui -lv 4"
    assert settings(flags) == {"--ctx-size": "4096"}


@pytest.mark.parametrize(
    "flags",
    [
        "--api-key hunter",
        "--api-key -hunter",
        "--api-key --hunter",
        "--api-key one hunter",
        "-hft hunter",
        "--new-admin-token -hunter",
        "--new-password 424242",
        "--new-thing hunter",
        "--new-thing=hunter",
        "--new-thing 4242424242",
        "--new-url https://me:hunter@example.org",
        "--new-prompt 'tell --hunter about it'",
        """--new-config '{"hunter": "hunter"}'""",
        "--lora /home/hunter/a.gguf",
    ],
)
def test_no_secret_is_kept(flags):
    kept = json.dumps([settings(flags), harmless_arguments(shlex.split(BASE + flags))])
    assert "hunter" not in kept and "424242" not in kept


def test_what_is_kept_reads_back_the_same():
    args = shlex.split(BASE + "--port 5 --new-switch --new-mode fast --new-shift -1 --lora /a/b.gguf")
    assert harmless_arguments(harmless_arguments(args)) == harmless_arguments(args)
    event, _ = parse_message("llmtop: settings " + json.dumps(settings("--new-mode fast") | {"--new-key": "1"}))
    assert dict(event.settings) == settings("--new-mode fast")


def test_a_line_of_settings_that_someone_wrote_into_a_log_keeps_no_text():
    _, text = parse_message('llmtop: settings {"--new-mode": "hunter", "hunter two": "1"}')
    assert "hunter" not in text


def test_vllms_printed_arguments_give_each_outermost_name_once():
    line = (
        "non-default args: {'model': '/m', 'port': 1, 'api_key': ['hunter'], 'new_size': 3, 'new_config': "
        "Config(level=2, hook=<function f at 0x7f01>, text='a, b: hunter'), 'speculative_config': {'method': 'mtp', "
        "'new_depth': 2}}"
    )
    found = logged(line)
    assert found == logged(line.replace("0x7f01", "0x7f02")) != logged(line.replace("level=2", "level=3"))
    assert found.pop("--new-config").startswith("#")
    assert found == {"--new-size": "3", "--speculative-config.method": "mtp", "--speculative-config.new-depth": "2"}


def test_sglangs_hundreds_of_printed_arguments_make_one_setting():
    line = "server_args=ServerArgs(model_path='/m', port=1, random_seed=7, page_size=1, new_size=3, other=False)"
    assert set(logged(line)) == {"--page-size", "--other-settings"}
    assert logged(line) == logged(line.replace("=7", "=8").replace("port=1", "port=2"))
    assert logged(line) != logged(line.replace("=3", "=4"))


def test_a_launch_that_an_earlier_release_kept_may_have_had_any_unlisted_flag():
    stored = SpeedProfile(Facts(), {"--ctx-size": "4096"}, {}, given_flags=("--ctx-size",)).to_json()
    now = settings("--jinja -t 2")
    today = Setup(Facts(), now, list(now))
    assert len(differences(SpeedProfile.from_json(stored).setup, today)) == 2
    del stored["all_flags_read"]
    assert differences(SpeedProfile.from_json(stored).setup, today) == ["--threads default → 2"]
