"""The row of keys, as a frame."""

from collections.abc import Sequence

from llmtop.ui.state import Room, ViewState
from llmtop_widgets.lines import Gap, Line, first_that_fits
from llmtop_widgets.panel import Frame


def keys(state: ViewState, room: Room, *, replay: bool, servers: int) -> Frame:
    if state.prompt:
        typing = [(f" {state.prompt}: ", "bold rate"), (state.typed, "text"), ("▏", "rate")]
        return Frame([[*typing, Gap(), ("enter done  esc cancel ", "dim")]])
    if state.flash:
        return Frame([[(f" {state.flash}", "text")]])
    hints = {
        "events": [("/", "search"), ("c", "filter")],
        "requests": [("↑↓", "choose"), ("enter", "open"), ("s", "sort"), ("S", "reverse")],
        "overview": [("↑↓", "choose"), ("enter", "open")],
        "timeline": [("+-", "zoom"), ("←→", "cursor")],
        "waiting": [("d", "demo")],
    }.get(state.page or "", [])
    if replay:
        hints += [("space", "play"), (",.", "seek"), ("<>", "speed"), ("j", "next finding")]
    if state.page is None:
        if servers > 1:
            hints += [("n", "next server"), ("o", "overview")]
        hints += [("f", "findings"), ("e", "events"), ("1-7", "enlarge"), ("+-", "zoom")]
        if not replay:
            hints.append(("space", "pause"))
        hints += [("←→", "cursor"), ("↑↓", "requests"), ("m", "mark"), ("t", "theme")]
    elif state.page not in ("overview", "waiting"):
        hints.insert(0, ("esc", "back"))

    def spans(pairs: Sequence[tuple[str, str]]) -> Line:
        return [span for key, word in pairs for span in ((f" {key} ", "bold text"), (f"{word} ", "dim"))]

    always = spans([("?", "help"), ("q", "quit")])
    return Frame(
        [first_that_fits(room.width, *([*spans(hints[:n]), Gap(), *always] for n in range(len(hints), -1, -1)))]
    )
