"""The lines of uvicorn, the web server in front of vLLM and SGLang, and of the errors that it answers with."""

import re

from llmtop_parsers import events as ev
from llmtop_parsers.rules import Rule

# The routes that give the model work. A proxy's root path, or a client's mistake, may stand before them.
_ROUTES = (
    "chat/completions/batch|chat/completions|completions|responses|messages|generate|invocations"
    "|embeddings|encode|pooling|classify|score|rerank|audio/transcriptions|audio/translations"
)
_ACCESS = re.compile(rf'INFO: [^"]{{0,80}}"POST [^\s?]{{0,200}}?/({_ROUTES})/?(?:\?\S*)? HTTP/[\d.]+" (\d{{3}})\b')
_BEFORE_ERROR = re.compile(r"vllm\.[\w.]{1,80}Error: |\[http_server\] Error: |Error in request: ")

# For a quick test of whether `plain_form` has anything to do.
OPENERS = ("INFO: ", "vllm.", "[http_server]", "Error in request")
RULE = Rule(rf"POST /(?:{_ROUTES}) (\d{{3}})$", lambda status: ev.Responded(int(status)), "POST /chat/completions 200")


def plain_form(text: str) -> str:
    """Returns an access line without its client's address and its query, and an error without its exception's name."""
    if found := _ACCESS.match(text):
        return f"POST /{found[1]} {found[2]}"
    found = _BEFORE_ERROR.match(text)
    return text[found.end() :] if found else text
