"""A server that accepts no connections, as a stopped one does, is not down."""

import contextlib
import socket
import sys

import pytest

from llmtop.sources.http import transport
from llmtop.sources.http.client import Client
from llmtop.sources.spec import parse_endpoint


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse a connection that does not fit")
async def test_a_full_backlog_is_slow_and_a_closed_port_is_down(monkeypatch):
    monkeypatch.setattr(transport, "CONNECT_S", 0.2)
    with contextlib.ExitStack() as stack:
        address = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=1)).getsockname()
        with pytest.raises(TimeoutError):
            for _ in range(20):
                stack.enter_context(socket.create_connection(address, 0.2))
        client = Client(parse_endpoint(str(address[1])), 20)
        assert (await client.get("/props", {}, lambda: None)).state == "slow"
    assert (await client.get("/props", {}, lambda: None)).state == "down"
