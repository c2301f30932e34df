"""An HTTP server on loopback that answers from a table, and notes every request."""

import contextlib
import json
import socketserver
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Seen(NamedTuple):
    method: str
    path: str
    key: str | None


class _UnixServer(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True


class StandIn:
    """A route's answer is text, JSON data, a status code, or a function that is given the handler."""

    def __init__(self, routes, *, socket=None, tls=None, port=0):
        self.routes, self.seen, self.closing = dict(routes), [], threading.Event()
        stand_in = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                stand_in.seen.append(Seen(self.command, self.path, self.headers.get("Authorization")))
                with contextlib.suppress(OSError):
                    stand_in.answer(self, stand_in.routes.get(self.path, 404))

            do_POST = do_HEAD = do_PUT = do_DELETE = do_GET

            def log_message(self, *_):
                pass

        self._server = (
            _UnixServer(str(socket), Handler) if socket else ThreadingHTTPServer(("127.0.0.1", port), Handler)
        )
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = None if socket else self._server.server_address[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def answer(self, handler, answer):
        answer = answer(handler) if callable(answer) else answer
        if answer is not None:
            body = (
                b"" if isinstance(answer, int) else (answer if isinstance(answer, str) else json.dumps(answer)).encode()
            )
            handler.send_response(answer if isinstance(answer, int) else 200)
            handler.send_header("Content-Length", str(len(body)))
            handler.end_headers()
            handler.wfile.write(body)

    @property
    def paths(self):
        return {seen.path for seen in self.seen}

    def close(self):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()


def llama_routes(generated=500, model="/models/tiny.gguf"):
    return {
        "/v1/models": {"data": [{"id": "tiny", "owned_by": "llamacpp", "meta": {"size": 1 << 20}}]},
        "/props": {"model_path": model, "total_slots": 1, "default_generation_settings": {"n_ctx": 4096}},
        "/metrics": f"llamacpp:tokens_predicted_total {generated}\nllamacpp:requests_processing 0\n",
        "/slots": [{"id": 0, "n_ctx": 4096, "is_processing": False, "prompt": "a SECRET prompt"}],
    }
