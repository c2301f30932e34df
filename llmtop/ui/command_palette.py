"""The command palette, and what it offers: the page's keys, the servers and the themes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from textual import events
from textual.command import CommandList, CommandPalette, DiscoveryHit, Hit, Hits, Provider
from textual.content import Content
from textual.message import Message

from llmtop.ui import keys
from llmtop.ui.screens.page import Page
from llmtop.ui.themes import THEMES

# These make sense only as keys.
_LEFT_OUT = ("choose", "cursor", "focus_panel", "app.command_palette")


class _Command(NamedTuple):
    name: str
    key: str
    run: Callable[[], object]

    @property
    def label(self) -> Content:
        """Its text in the palette. A plain string would be read as markup, and a server's name is outside text."""
        return Content.assemble(Content(self.name), (f"  {self.key}", "dim"))


def _commands(page: Page) -> Iterator[_Command]:
    app = page.monitor
    active = {one.binding.tooltip for one in page.active_bindings.values()}
    for section in keys.SECTIONS.values():
        for binding in section:
            if binding.tooltip in active and not binding.action.startswith(_LEFT_OUT):
                yield _Command(binding.tooltip, keys.names_of(binding), partial(app.run_action, binding.action, page))
    for index, view in enumerate(app.snapshot.servers):
        names = dict.fromkeys(filter(None, [view.name, view.facts.model]))
        yield _Command(f"Server: {' · '.join(names)}", "", partial(app.open_server, index))
    for theme in THEMES:
        yield _Command(f"Theme: {theme}", "", partial(app.use_theme, theme))


class Commands(Provider):
    def _offered(self) -> list[_Command]:
        return list(_commands(self.screen)) if isinstance(self.screen, Page) else []

    async def discover(self) -> Hits:
        for command in self._offered():
            yield DiscoveryHit(command.label, command.run, command.name)

    async def search(self, query: str) -> Hits:
        matcher = self.matcher(query)
        for command in self._offered():
            if score := matcher.match(command.name):
                yield Hit(score, command.label, command.run, command.name)


class CommandScreen(CommandPalette):
    def is_too_early_for(self, event: Message) -> bool:
        """Typing may go on during a search. Any other input acts on the list, so it has to wait for the results."""
        if isinstance(event, events.Key) and (event.is_printable or event.key == "backspace"):
            return False
        return any(worker.node is self and not worker.is_finished for worker in self.workers)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Textual cannot turn the pages of a list that has no room on the screen."""
        if parameters in (("page_up",), ("page_down",)):
            return bool(self.query_one(CommandList).scrollable_content_region)
        return True
