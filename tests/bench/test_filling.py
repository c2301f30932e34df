"""Values fill arguments, and are quoted where a shell reads them. What is posted names nothing private."""

import subprocess

import pytest

from llmtop.bench.filling import fill_command, fill_script
from llmtop.bench.public import Censor
from llmtop.errors import UserError

NASTY = ["a b", "it's", 'say "hi"', "$(touch ran)", "`touch ran`", "; touch ran", "*", "back\\slash", "$HOME", "{v}"]
SCRIPTS = [
    "printf %s {v}",
    "printf %s '{v}'",
    'printf %s "{v}"',
    """: "it's" '"' \\"; printf %s {v}""",
    """: '\\'; printf %s "{v}\"""",
    'printf %s "$(printf %s {v})"',
    """printf %s "$(printf %s '{v}')\"""",
    'printf %s "$(:){v}"',
]


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_value_reaches_a_script_as_it_is(script, tmp_path):
    for value in NASTY:
        for words in (
            ["sh", "-c", fill_script(script, {"v": value})],
            fill_command(["sh", "-ec", script], {"v": value}),
        ):
            assert subprocess.run(words, capture_output=True, text=True, cwd=tmp_path).stdout == value
    assert list(tmp_path.iterdir()) == []


def test_a_value_is_one_argument_and_other_braces_stay():
    words = ["{dir}/server", "-c", "{n}", "--config", '{"a": {n}}', "{switch}", "", "${n}", "{other}"]
    filled = fill_command(words, {"dir": "my build", "n": "a b", "switch": ""})
    assert filled == ["my build/server", "-c", "a b", "--config", '{"a": a b}', "", "${n}", "{other}"]


def test_cmd_gets_quotes_or_a_refusal():
    assert fill_script('run {v} "{v}"', {"v": "a & b"}, for_cmd=True) == 'run "a & b" "a & b"'
    with pytest.raises(UserError, match="Windows"):
        fill_script("run {v}", {"v": "%PATH%"}, for_cmd=True)


def test_a_command_loses_its_folders_hosts_keys_and_prompts():
    shown = {
        "env": "env",
        "HF_TOKEN=abcdefgh": "HF_TOKEN=YOUR_HF_TOKEN",
        "/home/me/{build}/bin/llama-server": "{build}/bin/llama-server",
        "-m": "-m",
        "~/models/a.gguf": "a.gguf",
        "--mmproj=../me/b.gguf": "--mmproj=b.gguf",
        "-hf": "-hf",
        "unsloth/Qwen-GGUF:Q4_K_M": "unsloth/Qwen-GGUF:Q4_K_M",
        "--host": "--host",
        "rig.example": "HOST",
        "--api-key": "--api-key",
        "k3": "YOUR_API_KEY",
        "-sys": "-sys",
        "You are a pirate": "YOUR_SYSTEM_PROMPT",
        "-ts": "-ts",
        "3/1": "3/1",
        "-mu": "-mu",
        "https://files.example/c.gguf": "URL",
    }
    censor = Censor([list(shown)], [], {"build": "master"})
    assert list(map(censor.word, shown)) == list(shown.values())


def test_a_script_loses_them_too():
    script = "/home/me/bin/load.py --api-key hunter22 --to http://10.0.0.2:80/v1 > '/home/me/my logs/out.txt'"
    assert Censor([], [script], {}).script(script) == "load.py --api-key YOUR_API_KEY --to URL > 'out.txt'"


@pytest.mark.parametrize(
    ("script", "shown"),
    [
        ("""curl {url} -d '{"messages":[{"content":"SECRET"}]}'""", "curl …"),
        ("./ask.py {url} 'a SECRET prompt'", "ask.py …"),
        ("echo SECRET | sudo -S nvidia-smi -pl {w}", "echo …"),
        ("ask <<END\nSECRET\nEND", "ask …"),
        ("export HF_TOKEN=SECRET; cd /home/bob", "export HF_TOKEN=YOUR_HF_TOKEN; cd ~"),
        ("sudo nvidia-smi -pl {w}", "sudo nvidia-smi -pl {w}"),
    ],
)
def test_a_script_that_may_hold_a_prompt_or_a_password_does_not_show_it(script, shown):
    assert Censor([], [script], {}).script(script) == shown


@pytest.mark.parametrize(
    ("values", "names"),
    [
        (["/m/a.gguf", "/m/b.gguf"], ["a.gguf", "b.gguf"]),
        (["/home/me/master/bin/server", "/home/me/patched/bin/server"], ["master", "patched"]),
        (["1", "2"], ["1", "2"]),
    ],
)
def test_paths_are_named_by_what_tells_them_apart(values, names):
    assert Censor([], [], {}).names(values) == names
