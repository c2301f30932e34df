"""One row that asks for a line of text."""

from textual.app import ComposeResult
from textual.containers import HorizontalGroup
from textual.widgets import Input, Label


class Prompt(HorizontalGroup):
    DEFAULT_CSS = """
    Prompt > Label { padding: 0 1; }
    Prompt > Input { width: 1fr; }
    """

    def __init__(self, question: str, hint: str) -> None:
        super().__init__()
        self.input = Input(compact=True, select_on_focus=False)
        self.input.cursor_blink = False
        self._question = question
        self._hint = hint

    def compose(self) -> ComposeResult:
        yield Label(self._question, markup=False, classes="question")
        yield self.input
        yield Label(self._hint, markup=False, classes="hint")
