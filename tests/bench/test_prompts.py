"""The user's prompts, however the file was saved, and the padding."""

import json

import pytest

from llmtop.bench.padding import padding
from llmtop.bench.prompts import read_prompts
from llmtop.errors import UserError

TEXTS = ["Grüße, SECRET one", "A second, with {braces}"]
FORMS = {
    "text": "\n\n".join(TEXTS),
    "objects": "\n".join(json.dumps({"prompt": text, "id": 1}) for text in TEXTS),
    "chats": "\n".join(json.dumps({"messages": [{"role": "user", "content": text}]}) for text in TEXTS),
    "array": json.dumps(TEXTS, indent=2),
}


def read(tmp_path, data, name="prompts.txt"):
    (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return read_prompts(tmp_path / name)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_every_form_gives_the_same_prompts(tmp_path, form, encoding, end):
    found = read(tmp_path, (FORMS[form] + "\n").replace("\n", end).encode(encoding))
    assert found.prompts == [[{"role": "user", "content": text}] for text in TEXTS]


@pytest.mark.parametrize(
    ("data", "says"),
    [
        ('{"prompt": "SECRET"}\n{"prompt": "SECRET', "line 2 must be JSON"),
        ('{"question": "SECRET"}\n{"question": "SECRET"}', "line 1 must be JSON"),
        ('[\n"SECRET",\n]', "not valid JSON"),
        (" \n", "no prompt"),
        ("SECRET Grüße".encode("cp1252"), "not UTF-8"),
    ],
)
def test_a_bad_file_is_refused_without_quoting_it(tmp_path, data, says):
    with pytest.raises(UserError, match=says) as refusal:
        read(tmp_path, data)
    assert "SECRET" not in str(refusal.value)


def test_of_many_prompts_an_even_share_is_used_and_that_is_said(tmp_path):
    found = read(tmp_path, "\n".join(f"prompt {n}" for n in range(320)))
    assert [one[0]["content"] for one in found.prompts] == [f"prompt {n}" for n in range(0, 320, 10)]
    assert found.description == "32 of 320 custom prompts"


def test_padding_does_not_repeat_itself():
    text = padding(200_000, "seed")
    words = text.split()
    runs = [tuple(words[at : at + 12]) for at in range(len(words) - 12)]
    assert len(text) == 200_000 and text == padding(200_000, "seed") != padding(200_000, "other")
    assert len(set(runs)) > 0.995 * len(runs)
