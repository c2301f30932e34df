#!/usr/bin/env python3
"""A stand-in for an OpenAI-style server, whose speed and faults are set by flags. A token is a word.

It states its own timings, as llama-server does, so its rates are exact however busy the machine is.
"""

import argparse
import json
import os
import signal
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--port", type=int, default=0)
parser.add_argument("--rate", type=float, default=100)
parser.add_argument("--deep-rate", type=float, help="the rate for prompts of over 1,500 tokens")
parser.add_argument("--prefill", type=float, default=100_000)
parser.add_argument("--context", type=int, default=100_000)
parser.add_argument("--fault", default="none")
parser.add_argument("--api-key")
parser.add_argument("--models", default="tiny")
parser.add_argument("--diary", help="a file that gets a line of JSON for its start and for each request")
options = parser.parse_args()


def note(**entry):
    if options.diary:
        with Path(options.diary).open("a") as diary:
            diary.write(json.dumps({"pid": os.getpid(), "rate": options.rate, **entry}) + "\n")


def events_for(body):
    text = " ".join(message["content"] for message in body["messages"])
    prompt = min(len(text.split()), 300 if options.fault == "cuts" else 1 << 30)
    tokens = body["max_tokens"]
    rate = options.deep_rate if options.deep_rate and prompt > 1500 else options.rate
    yield {"choices": [{"delta": {"role": "assistant"}}]}
    for index in range(tokens):
        if options.fault == "untimed":
            time.sleep(1 / rate if index else 0.05)
        yield {"choices": [{"delta": {"content": "SECRET-REPLY\u2028"}}]}
    if options.fault == "stalls" and len(Path(options.diary).read_text().splitlines()) > 14:
        note(stalled=True)
        time.sleep(60)
    if options.fault == "crashes" and prompt > 1500:
        os.kill(os.getpid(), signal.SIGKILL)
    timings = {"prompt_ms": 1000 * prompt / options.prefill, "predicted_per_second": rate, "cache_n": 0}
    last = {"choices": [{"delta": {}, "finish_reason": "length"}]}
    last["usage"] = {"prompt_tokens": prompt, "completion_tokens": tokens}
    yield last if options.fault == "untimed" else last | {"timings": timings}


class Handler(BaseHTTPRequestHandler):
    def answer(self, status, text):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())

    def is_let_in(self):
        is_known = not options.api_key or self.headers.get("Authorization") == f"Bearer {options.api_key}"
        if not is_known:
            self.answer(401, "Invalid API Key")
        return is_known

    def do_GET(self):
        models = [{"id": name, "owned_by": "llamacpp"} for name in options.models.split(",")]
        routes = {
            "/v1/models": {"object": "list", "data": models},
            "/props": {"model_path": "/models/tiny.gguf", "default_generation_settings": {"n_ctx": options.context}},
        }
        if self.is_let_in():
            self.answer(200 if self.path in routes else 404, json.dumps(routes.get(self.path)))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        note(body=body)
        if not self.is_let_in():
            return
        if options.fault == "refuses":
            self.answer(500, json.dumps({"error": {"message": f"cannot parse {body['messages']}"}}))
            return
        self.answer(200, "")
        for event in events_for(body):
            self.wfile.write(f"data: {json.dumps(event, ensure_ascii=False)}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n")

    def log_message(self, *_):
        pass


note(started=True)
if options.fault == "no-load":
    sys.exit(f"0.00.1 E failed to open '/home/someone/models/big one.gguf' with key {options.api_key}\nexiting")
ThreadingHTTPServer.request_queue_size = 64
ThreadingHTTPServer(("127.0.0.1", options.port), Handler).serve_forever()
