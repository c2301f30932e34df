"""The actions that work on every page."""

import io
from collections.abc import Hashable

from llmtop.playback.live import LivePlayback
from llmtop.playback.replay import ReplayPlayback
from llmtop.playback.saving import save_run
from llmtop.ui import timeline_controls
from llmtop.ui.headline import warnings_in
from llmtop.ui.panels.requests import columns_for
from llmtop.ui.screens.chrome import Chrome
from llmtop_widgets.panel import Panel

_SEEK_S = 10
_PAGES_WITHOUT_SERVER = ("help", "history")
_NEED_A_SERVER = ("enlarge", "zoom", "cursor", "search", "sort_by_next", "reverse", "copy_report")
_NEED_A_REPLAY = ("play", "seek", "speed", "next_finding")


class Page(Chrome, inherit_bindings=False):
    @property
    def _replay(self) -> ReplayPlayback | None:
        feed = self.monitor.feed
        return feed if isinstance(feed, ReplayPlayback) else None

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        servers = len(self.monitor.snapshot.servers)
        if self.state.prompt:
            return action == "back"
        if action == "page":
            return servers > 0 or parameters[0] in (*_PAGES_WITHOUT_SERVER, self.page_name)
        if action == "copy_fix":
            return self.has_fix
        if action in _NEED_A_SERVER:
            return servers > 0
        if action in _NEED_A_REPLAY:
            return self._replay is not None
        offered = {
            "pause": self._replay is None,
            "server": servers > 1,
            "overview": servers > 1,
            "demo": servers == 0 and isinstance(self.monitor.feed, LivePlayback) and not self.monitor.bench,
            "leave_replay": self.monitor.set_aside is not None,
        }
        return offered.get(action, True)

    async def action_page(self, name: str) -> None:
        await self.monitor.open_page(None if name == self.page_name else name)

    async def action_overview(self) -> None:
        await self.action_page("overview")

    async def action_enlarge(self) -> None:
        await self.monitor.open_page(None)

    async def action_back(self) -> None:
        if self.state.prompt == "search":
            self.state.search = ""
        if self.state.prompt:
            self.close_prompt()
        else:
            await self.go_back()

    async def go_back(self) -> None:
        await self.monitor.open_page(None)

    def action_server(self, steps: int) -> None:
        self.monitor.choose_server((self.state.server + steps) % len(self.monitor.snapshot.servers))
        self.draw()

    def action_pause(self) -> None:
        self.monitor.pull()
        self.state.paused = not self.state.paused
        self.monitor.pull()
        self.draw()

    def action_next_theme(self) -> None:
        self.monitor.next_theme()

    def action_demo(self) -> None:
        self.monitor.start_demo()

    async def action_mark(self) -> None:
        if self._replay:
            self.monitor.tell("A recording cannot be changed.")
        else:
            await self.ask("mark")

    async def action_search(self) -> None:
        self.state.search = ""
        await self.monitor.open_page("events")
        if isinstance(screen := self.monitor.screen, Page):
            await screen.ask("search")

    def action_save(self) -> None:
        app = self.monitor

        async def save() -> None:
            app.tell(await save_run(app.feed))

        app.tell("Saving…")
        app.run_worker(save())

    def finding_to_copy(self) -> Hashable | None:
        """Returns the key of the finding that `y` is for. None stands for the first."""
        return None

    def action_copy(self) -> None:
        if selected := self.get_selected_text():
            self.monitor.copy_to_clipboard(selected)
            self.clear_selection()
            self.monitor.tell("Copied the selected text")
        else:
            self._copy_finding()

    def action_copy_fix(self) -> None:
        self.action_copy()

    def _copy_finding(self) -> None:
        # Loaded here, so that the first frame does not wait for it.
        from llmtop.ui.copying import copy_of

        key = self.finding_to_copy()
        view = self.monitor.view
        feed = self.monitor.feed
        start = feed.monitor.start_of(view.group) if view and isinstance(feed, LivePlayback) else None
        if copy := view and copy_of(view, key, start):
            self.monitor.copy_to_clipboard(copy.text)
            self.monitor.tell(copy.told)
        else:
            self.monitor.tell("Nothing to copy: there is no finding, and no text is selected.")

    def action_copy_report(self) -> None:
        # Loaded here, so that the first frame does not wait for them.
        from llmtop.reports.output import write
        from llmtop.reports.report import report_of

        feed = self.monitor.feed
        if isinstance(feed, LivePlayback) and feed.run is not feed.monitor.run:
            self.monitor.tell("Not copied: the log is still being read.")
            return
        out = io.StringIO()
        write(report_of(feed.run), "markdown", out)
        self.monitor.copy_to_clipboard(out.getvalue())
        self.monitor.tell("Copied the report as Markdown")

    def action_zoom(self, steps: int) -> None:
        if view := self.monitor.view:
            timeline_controls.zoom(view, self.state, steps)
            self.draw()

    def sort_by(self, column: int) -> None:
        self.state.descending = column != self.state.sort or not self.state.descending
        self.state.sort = column
        self.draw()

    def action_sort_by_next(self) -> None:
        if view := self.monitor.view:
            offered = [index for index, column in enumerate(columns_for(view, self.state)) if column.width]
            self.sort_by(next((index for index in offered if index > self.state.sort), 0))

    def action_reverse(self) -> None:
        self.sort_by(self.state.sort)

    async def open_request(self) -> None:
        if self.state.request is not None:
            self.state.back_to = self.page_name
            await self.monitor.open_page("detail")

    def action_play(self) -> None:
        if replay := self._replay:
            replay.toggle()

    def action_seek(self, direction: int) -> None:
        if replay := self._replay:
            replay.seek(replay.position + direction * _SEEK_S * max(1, replay.speed))

    def action_speed(self, steps: int) -> None:
        if replay := self._replay:
            replay.change_speed(steps)

    def action_next_finding(self) -> None:
        if self._replay and not self._replay.seek_next_finding():
            self.monitor.tell("No finding is raised after this point.")

    def choose_headline_server(self) -> None:
        """Chooses the server that a headline on all servers is about, since the Findings page shows only one."""
        snapshot = self.monitor.snapshot
        findings = warnings_in(snapshot.findings, whole_run=self.is_all_saved) or snapshot.findings
        subjects = [{finding.subject for finding in view.findings} for view in snapshot.servers]
        owners = [index for index, own in enumerate(subjects) if findings and findings[0].subject in own]
        if owners and self.state.server not in owners:
            self.monitor.choose_server(owners[0])

    async def click_panel(self, click: Panel.Clicked) -> None:
        if click.panel.name == "headline" and self.monitor.view:
            if self.view is None:
                self.choose_headline_server()
            await self.action_page("findings")

    def scroll_panel(self, scroll: Panel.Scrolled) -> None:
        if scroll.panel.name == "timeline":
            self.action_zoom(scroll.steps)
