"""What a connection's life looks like from the server's side."""

import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from llmtop.sources.http.client import Client
from llmtop.sources.spec import parse_endpoint


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.seen.append((self.connection, self.path, self.headers["Authorization"]))
        self.wfile.write(self.server.reply)
        self.close_connection = self.close_connection or self.server.hangs_up

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen = []
        server.reply = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"
        server.hangs_up = False
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def secure_client(server, monkeypatch):
    """It takes the connection for one with TLS, which test_http.py tests for real."""
    monkeypatch.setattr(ssl.SSLContext, "wrap_socket", lambda _, plain, **__: plain)
    client = Client(parse_endpoint(f"https://127.0.0.1:{server.server_port}"), 5)
    yield client
    client.close()


async def get(client, **query):
    return await client.get("/slots", query, lambda: None)


@pytest.mark.parametrize(
    "rest", [b"Content-Length: 2\r\n\r\nhi", b"Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n"]
)
async def test_a_secure_connection_is_used_again_until_the_server_hangs_up(server, secure_client, rest):
    server.reply = b"HTTP/1.1 200 OK\r\n" + rest
    bodies = [(await get(secure_client)).body for _ in range(2)]
    server.seen[0][0].shutdown(socket.SHUT_RDWR)
    bodies.append((await get(secure_client)).body)
    first, second, third = (connection for connection, *_ in server.seen)
    assert bodies == ["hi"] * 3
    assert first is second is not third


async def test_the_unread_body_of_a_refusal_is_not_taken_for_the_next_reply(server, secure_client):
    server.reply = b"HTTP/1.1 503 Busy\r\nContent-Length: 2\r\n\r\nno"
    assert [(await get(secure_client)).state for _ in range(2)] == ["loading"] * 2
    assert server.seen[0][0] is not server.seen[1][0]


@pytest.mark.parametrize("rest", [b"Content-Length: 9\r\n\r\nhi", b"Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n"])
async def test_a_reply_that_is_cut_short_is_not_passed_on(server, rest):
    server.reply = b"HTTP/1.1 200 OK\r\n" + rest
    server.hangs_up = True
    answer = await get(Client(parse_endpoint(str(server.server_port)), 5))
    assert (answer.state, answer.body) == ("garbled", "")


async def test_the_prefix_the_query_and_the_password_are_encoded(server):
    await get(Client(parse_endpoint(f"http://a:b%2F@127.0.0.1:{server.server_port}/é x/%41"), 5), model="a/b&c")
    assert server.seen[0][1:] == ("/%C3%A9%20x/%41/slots?model=a%2Fb%26c", "Basic YTpiLw==")
