"""A report is written in pieces, which together are plain JSON."""

import io
import json

import pytest

from llmtop.reports.output import write_json


@pytest.mark.parametrize("rows", [0, 1, 100, 101, 200, 257])
def test_the_pieces_equal_one_dump(rows):
    requests = [{"task": number, "mark": 'a "é" ]'} for number in range(rows)]
    server = {"launches": [{"launches": [0]}, {}], "requests": requests, "errors": {1: None}}
    data = {"servers": [server, server], "notices": []}
    out = io.StringIO()
    write_json(data, out)
    assert out.getvalue() == json.dumps(data) + "\n"
