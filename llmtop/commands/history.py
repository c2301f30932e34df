"""llmtop history"""

import sys
import time
from argparse import Namespace

from llmtop import plots
from llmtop.commands import setup
from llmtop.history.entry import Entry
from llmtop.history.listing import listed_rows
from llmtop.history.store import Store
from llmtop.reports.history import write_history
from llmtop.when import parse_when
from llmtop_parsers.text import printable

_LISTED = 30


def _why_empty(store: Store, arguments: Namespace) -> str:
    if store.launches(limit=1):
        return "No launch in the history matches. Without --model and --since, llmtop history lists the newest."
    if not setup.settings_from(arguments).history:
        return "The history is empty, and the config file turns it off."
    return "The history is empty. It fills as llmtop, llmtop record and llmtop export watch a server."


def _tell_of_wait(entry: Entry) -> None:
    if sys.stderr.isatty():
        print(f"llmtop: adding up the watches of @{entry.id}; this is done once", file=sys.stderr)


def run(arguments: Namespace) -> int:
    since = None if arguments.since is None else parse_when(arguments.since, time.time())
    plots.check(arguments.plot, [])
    is_text = arguments.format == "text"
    store = Store(on_slow=_tell_of_wait)
    store.recover()
    # One more than is listed shows whether there are more, without counting them all.
    limit = _LISTED + 1 if is_text and not arguments.plot else None
    entries = store.launches(model_contains=arguments.model, since=since, limit=limit)
    if store.notices:  # Damage may have shown only now, and the recordings give back the rows that it cost.
        store.recover()
        entries = store.launches(model_contains=arguments.model, since=since, limit=limit)
    rows = listed_rows(store, entries)
    listed = rows[-_LISTED:] if is_text else rows
    write_history(listed, len(listed) < len(rows), arguments.format, sys.stdout)
    if not rows:
        print(_why_empty(store, arguments), file=sys.stdout if is_text else sys.stderr)
    for notice in store.notices:
        print(f"llmtop: {printable(notice)}", file=sys.stderr)
    plots.draw_history(arguments.plot, [row.launch for row in rows if not row.launch.bench])
    return 0
