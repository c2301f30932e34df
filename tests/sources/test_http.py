"""Every way that a server can answer, under the running screen."""

import asyncio
import shutil
import ssl
import subprocess
import tempfile
from pathlib import Path

import pytest

from llmtop.errors import UserError
from llmtop.sources.spec import give_keys, parse_targets
from tests.support.logs import log_of
from tests.support.screen import watching
from tests.support.stand_in import llama_routes
from tests.support.tools import free_port, llmtop, missing, report


def generated(*arguments, **options):
    return report(*arguments, **options)["servers"][0]["totals"]["generated_tokens"]


def endless(handler):
    handler.send_response(200)
    handler.end_headers()
    while True:
        handler.wfile.write(b"x" * (1 << 20))


def cut_short(handler):
    handler.send_response(200)
    handler.send_header("Content-Length", "900")
    handler.end_headers()
    handler.wfile.write(b"llamacpp:tokens_predicted_total 99")


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (503, "loading its model"),
        (401, "give --api-key or LLAMA_API_KEY"),
        (502, "a proxy answers"),
        ("<html>", "no LLM server"),
    ],
)
async def test_each_state_names_its_fix_and_clears_by_itself(stand_in, answer, words):
    server = stand_in(dict.fromkeys(llama_routes(), answer))
    async with watching(server.url) as screen:
        await screen.shows(words, "headline")
        server.routes = llama_routes()
        await screen.shows("metrics ●  slots ●", "header")
        assert screen.totals["generated_tokens"] == 500 and "No open findings" in screen.panel("headline")


async def test_a_server_that_starts_late_is_connected_to(stand_in):
    port = free_port()
    async with watching(port) as screen:
        await screen.shows("start the server", "headline")
        stand_in(llama_routes(), port=port)
        await screen.shows("tiny", "header")


async def test_a_route_that_is_off_names_its_flag(stand_in):
    async with watching(stand_in(llama_routes() | {"/metrics": 501}).url) as screen:
        await screen.shows("restart it with --metrics, and give llmtop its log", "headline")


async def test_a_hung_server_is_slow_not_down_and_is_asked_one_thing_at_a_time(stand_in):
    server = stand_in(llama_routes())
    async with watching(server.url) as screen:
        await screen.shows("slots ●")
        for route in ("/slots", "/props"):
            server.routes[route] = lambda handler: server.closing.wait(30) and None
        await screen.shows("The server is slow", "headline")
        asked = len(server.seen)
        await asyncio.sleep(1)
        assert len(server.seen) == asked and screen.summary["findings"] == []


@pytest.mark.parametrize(
    ("route", "answer", "words"),
    [
        ("/metrics", "<html>Welcome</html>\n", "cannot be read"),
        ("/metrics", cut_short, "cut short"),
        ("/metrics", endless, "over 16 MiB"),
        ("/slots", "[" * 50_000, "nested too deeply"),
        ("/slots", '[{"id": ' + "9" * 5000 + "}]", "cannot be read"),
        ("/slots", [{"id": n} for n in range(2000)], "more than 1024 items"),
    ],
    ids=["html", "cut", "endless", "deep", "digits", "too many"],
)
async def test_a_bad_reply_is_named_and_invents_nothing(stand_in, route, answer, words):
    server = stand_in(llama_routes())
    async with watching(server.url) as screen:
        await screen.shows("metrics ●  slots ●")
        server.routes[route] = answer
        await screen.shows(words, "headline")
        assert screen.totals["generated_tokens"] == 500
        server.routes = llama_routes(600)
        await screen.until(lambda: screen.totals["generated_tokens"] == 600)


def test_nan_is_unknown(stand_in):
    metrics = "llamacpp:tokens_predicted_total -nan\nllamacpp:prompt_tokens_total 7\n"
    totals = report(stand_in(llama_routes() | {"/metrics": metrics}).url)["servers"][0]["totals"]
    assert (totals["generated_tokens"], totals["prompt_tokens_processed"]) == (None, 7)


async def test_a_counter_that_falls_is_a_restart(stand_in):
    server = stand_in(llama_routes())
    async with watching(server.url) as screen:
        await screen.until(lambda: screen.totals.get("generated_tokens") == 500)
        server.routes = llama_routes(40, "other.gguf")
        await screen.until(lambda: screen.totals["generated_tokens"] == 540)
        await screen.shows("other", "header")


@pytest.mark.parametrize(
    "form", ["{url}/v1", "{url}/metrics", "{url}/v1/chat/completions", "127.0.0.1:{port}", "{port}"]
)
def test_an_address_as_people_paste_it(stand_in, form):
    server = stand_in(llama_routes())
    assert generated(form.format(url=server.url, port=server.port)) == 500
    assert server.paths == set(llama_routes()) and {seen.method for seen in server.seen} == {"GET"}


def test_an_api_prefix(stand_in):
    server = stand_in({f"/llm{path}": answer for path, answer in llama_routes().items()})
    assert generated(f"{server.url}/llm/v1") == 500


def test_a_unix_socket(stand_in):
    with tempfile.TemporaryDirectory() as folder:
        stand_in(llama_routes(), socket=Path(folder) / "s.sock")
        assert generated(f"{folder}/s.sock") == generated(f"unix:{folder}/s.sock") == 500


def test_https_is_verified(stand_in, tmp_path, monkeypatch):
    if not shutil.which("openssl"):
        missing("needs openssl")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    server = stand_in(llama_routes(), tls=tls)
    assert "SSL_CERT_FILE" in llmtop("report", server.url).stderr
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert generated(server.url) == 500


def test_a_key_follows_no_redirect_and_no_proxy(stand_in, monkeypatch):
    elsewhere = stand_in(llama_routes())

    def redirect(handler):
        handler.send_response(307)
        handler.send_header("Location", elsewhere.url + handler.path)
        handler.end_headers()

    server = stand_in(dict.fromkeys(llama_routes(), redirect))
    monkeypatch.setenv("LLAMA_API_KEY", "SECRET")
    monkeypatch.setenv("http_proxy", elsewhere.url)
    done = llmtop("report", server.url)
    assert done.returncode == 2 and "redirects" in done.stderr and "SECRET" not in done.stderr
    assert server.seen[0].key == "Bearer SECRET" and elsewhere.seen == []


def test_a_key_goes_only_to_its_own_server():
    targets = parse_targets(["a=8001", "b=8002"])
    assert [target.api_key for target in give_keys(targets, ["b=key"], "from the environment")] == [None, "key"]
    with pytest.raises(UserError, match="NAME=KEY"):
        give_keys(targets, ["key"], None)


def test_log_only_sends_nothing(stand_in, tmp_path):
    server, log = stand_in(llama_routes()), tmp_path / "s.log"
    log.write_text(log_of({}))
    assert generated(server.url, log, "--log-only", "--duration", 0.5) == 200 and server.seen == []


async def test_may_sleep_leaves_an_idle_remote_server_alone(stand_in):
    routes = llama_routes()
    server = stand_in(routes | {"/props": routes["/props"] | {"is_sleeping": False}})
    async with watching(server.url, may_sleep=True) as screen:
        await screen.until(lambda: sum(seen.path == "/props" for seen in server.seen) > 5)
    assert sum(seen.path in ("/slots", "/metrics") for seen in server.seen) <= 2
