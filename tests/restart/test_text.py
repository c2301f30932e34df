"""The text that starts a server with a fix. A real bash runs it, on a program that prints what it was given."""

import json
import os
import shlex
import subprocess
import sys

import pytest

from llmtop.restart.start import Output, Start, Starter, of_model
from llmtop.restart.text import restart_text
from llmtop_parsers.fix import Fix

CONTEXT = Fix({"--ctx-size": "8192"})
CHANGE = Fix({"--ctx-size": "8192", "--kv-unified": None}, ("--no-cache-prompt",))
OLLAMA = Fix(env={"OLLAMA_CONTEXT_LENGTH": "8192"})
ODD = ["a b", "it's", '"$(touch x)" `id` !! *', "", "\x1b[201~\n\t'\\x41!", "\u202egnp.é", "\udcff"]


@pytest.fixture
def echo(tmp_path):
    path = tmp_path / "echo me"
    code = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ), os.getcwd()]))"
    path.write_text(f"#!{sys.executable} -S\n{code}\n")
    path.chmod(0o755)
    return str(path)


def by_hand(*arguments, engine="llama.cpp", **more):
    return Start(engine, 1, arguments, is_whole=True, **more)


def run(text, **variables):
    return subprocess.run(["bash", "-c", text], env=os.environ | variables, capture_output=True, text=True)


@pytest.mark.parametrize("odd", ODD, ids=ascii)
def test_outside_text_reaches_the_server_as_it_was(echo, tmp_path, odd):
    folder = tmp_path / f"in {odd}"
    folder.mkdir()
    log = folder / f"{odd}.log"
    log.write_text("the earlier launch\n")
    start = by_hand(echo, "-m", odd, environment={"GGML_X": odd}, folder=str(folder), output=Output(str(log), str(log)))
    text = restart_text(start, CONTEXT).text
    assert text.isprintable() and run(text).returncode == 0
    earlier, printed = log.read_text().splitlines()
    arguments, environment, cwd = json.loads(printed)
    assert earlier == "the earlier launch"
    assert (arguments, environment["GGML_X"], cwd) == (["-m", odd, "--ctx-size", "8192"], odd, str(folder))


def test_the_server_gets_its_own_variables_whatever_the_shell_has(echo):
    ours = {"CUDA_VISIBLE_DEVICES": "0", "GGML_OURS": "1", "HF_HOME": "/shared"}
    theirs = {"CUDA_VISIBLE_DEVICES": "1", "LLAMA_ARG_CACHE_PROMPT": "0", "HF_HOME": "/shared"}
    text = restart_text(by_hand(echo, environment=theirs, own_environment=ours), CHANGE).text
    _, environment, _ = json.loads(run(text, **ours, LLAMA_ARG_CACHE_PROMPT="0").stdout)
    got = {name: environment[name] for name in (ours | theirs).keys() & environment}
    assert got == {"CUDA_VISIBLE_DEVICES": "1", "HF_HOME": "/shared"} and "HF_HOME" not in text


@pytest.mark.parametrize(
    "given",
    [
        "--api-key 4711",
        "--api-key -4711a",
        "--api_key=4711",
        "--api-key a4711 b4711",
        "-hft 4711",
        "--new-auth-header x4711",
        "--model-url https://me:4711@host/m.gguf",
        "--model-url 'https://host/m.gguf?sig=4711'",
        "https://4711@host/model",
        "--new hf_4711abcdefghijklmnop",
        "--header 'Authorization: Bearer 4711'",
        """--ui-config '{"apiKey": "4711"}'""",
        "--system-prompt 'You are 4711'",
        "-p 'You are 4711'",
        "--reasoning-budget-message 'Stop, 4711'",
        "--chat-template '{{ bos }}You are 4711'",
    ],
)
def test_a_secret_is_left_out_and_the_shell_insists_on_it(echo, given):
    restart = restart_text(by_hand(echo, *shlex.split(given)), CONTEXT)
    assert "4711" not in repr(restart).replace(echo, "") and "first set YOUR_" in restart.warnings[0]
    done = run(restart.text)
    assert done.returncode != 0 and not done.stdout and "YOUR_" in done.stderr


def test_secrets_that_the_user_sets_take_their_places(echo):
    environment = {"HF_TOKEN": "4711", "https_proxy": "me:4711@proxy:3128"}
    text = restart_text(by_hand(echo, "--api-key=4711", "4711", environment=environment), Fix()).text
    given = {"YOUR_HF_TOKEN": "a b", "YOUR_HTTPS_PROXY": "p", "YOUR_API_KEY": "*", "YOUR_API_KEY_4": "d"}
    arguments, environment, _ = json.loads(run(text, **given).stdout)
    assert (arguments, environment["HF_TOKEN"], environment["https_proxy"]) == (["--api-key=*", "d"], "a b", "p")


def test_what_only_sounds_secret_is_kept():
    given = (
        "s --api-key-file keys --ssl-key-file k.pem --long-prefill-token-threshold 2048 --slot-prompt-similarity 0.5 "
        "--chat-template chatml -hf me/model:Q4_K_M --model-url https://host:8443/m.gguf --cache-prompt"
    )
    start = by_hand(*given.split(), environment={"LLAMA_ARG_CACHE_PROMPT": "0"})
    assert restart_text(start, Fix()).text == f"LLAMA_ARG_CACHE_PROMPT=0 {given}"


def test_powershell():
    start = by_hand(
        *(r"C:\My Tools\llama-server.exe", "-m", "it's’.gguf", "-ts", "3,1", "-a", "$a\n", "--api-key", "4711"),
        environment={"CUDA_VISIBLE_DEVICES": "1", "LLAMA_ARG_CTX_SIZE": "1"},
        folder=r"D:\[models]",
        is_on_windows=True,
    )
    assert restart_text(start, CONTEXT).text == (
        r"Set-Location -LiteralPath 'D:\[models]' -ErrorAction Stop; "
        "$env:LLAMA_ARG_CTX_SIZE = $null; $env:CUDA_VISIBLE_DEVICES = '1'; "
        r"& 'C:\My Tools\llama-server.exe' -m 'it''s’’.gguf' -ts '3,1' "
        '-a "$([char]36)a$([char]10)" --api-key (Get-Content Env:YOUR_API_KEY -ErrorAction Stop) --ctx-size 8192'
    )


def test_a_flag_from_a_config_file_is_not_said_to_be_gone():
    (warning,) = restart_text(by_hand("s"), CHANGE).warnings
    assert "no --no-cache-prompt" in warning


@pytest.mark.parametrize(
    ("fix", "text"),
    [(CHANGE, "--ctx-size 8192 --kv-unified # remove --no-cache-prompt"), (OLLAMA, "OLLAMA_CONTEXT_LENGTH=8192")],
)
def test_a_command_that_is_not_wholly_known_gives_only_the_change(fix, text):
    assert restart_text(Start("llama.cpp", 1, ("s", "-c", "1")), fix).text == text


@pytest.mark.parametrize(
    ("starter", "fix", "said"),
    [
        (Starter("container", "llama"), CHANGE, ["after the image, set:\n--ctx-size 8192 --kv-unified\n", "-c 512"]),
        (Starter("container", "ollama"), OLLAMA, ["before the image:\n-e OLLAMA_CONTEXT_LENGTH=8192\n"]),
        (Starter("compose", "llm", "/c.yml"), OLLAMA, ["llm in /c.yml:\n- OLLAMA_CONTEXT_LENGTH=8192\n", "up -d"]),
        (Starter("unit", "o.service"), OLLAMA, ["sudo systemctl edit o.service", "\nEnvironment=OLLAMA_CONTEXT"]),
        (Starter("user unit", "l.service"), CHANGE, ["systemctl --user edit --full l.service", "Remove: -c 512"]),
        (Starter("macOS app"), OLLAMA, ["\nlaunchctl setenv OLLAMA_CONTEXT_LENGTH 8192\n"]),
        (Starter("Windows app"), OLLAMA, ["\nsetx OLLAMA_CONTEXT_LENGTH 8192\n"]),
    ],
)
def test_where_another_program_starts_it_the_text_says_what_to_change_there(starter, fix, said):
    text = restart_text(by_hand("s", "-c", "512", "--api-key", "4711", starter=starter), fix).text
    assert all(words in text for words in said) and "4711" not in text, text


def test_a_routers_model_gets_its_section_of_the_preset():
    router = by_hand("s", "--models-preset", "my.ini", "-c", "512", "--api-key", "4711")
    text = restart_text(of_model(router, "big\nx = 1", "llama.cpp"), CHANGE).text
    assert "my.ini:\n[big\ufffdx = 1]\nctx-size = 8192\nkv-unified = true\n" in text
    assert "remove from it: -c 512\n" in text and ": no-cache-prompt\n" in text and "4711" not in text


def test_llama_swaps_model_is_named_with_its_config():
    swap = by_hand("llama-swap", "-config", "my.yaml", engine="llama-swap")
    text = restart_text(of_model(swap, "big", "llama.cpp"), CONTEXT).text
    assert text.startswith("# In the cmd of the model big in my.yaml, set:\n--ctx-size 8192\n")
