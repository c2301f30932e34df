"""Roles to styles. Warm colours are kept for trouble, so that a healthy screen has none."""

from collections.abc import Sequence

from rich.style import Style
from textual.color import Color
from textual.theme import Theme

DARK = Theme(
    name="llmtop",
    primary="#6cb6ff",
    secondary="#b79cff",
    accent="#4fd1c5",
    success="#6fd08c",
    warning="#f2b84b",
    error="#ff6b72",
    foreground="#d5dbe5",
    background="#10141b",
)
LIGHT = Theme(
    name="llmtop-light",
    primary="#1763c9",
    secondary="#7446d6",
    accent="#0b8580",
    success="#1f8040",
    warning="#a86200",
    error="#c92a37",
    foreground="#1f2630",
    background="#fafbfc",
    dark=False,
)

_WITHOUT_COLOUR = {"dim": "dim", "faint": "dim", "warn": "bold", "bad": "bold", "selected": "reverse"}


class Palette:
    """Gives each role its style in a theme.

    A role is a colour's name, as in `rate`. It may be `bold rate`, `rate/40` (faded) or `rate on warn/15`.
    """

    def __init__(self, theme: Theme, *, colour: bool = True) -> None:
        self._colour = colour
        self._styles: dict[str, Style] = {}
        base = DARK if theme.dark else LIGHT
        text, self._ground = (Color.parse(getattr(theme, k) or getattr(base, k)) for k in ("foreground", "background"))
        # Other themes' accents are often warm, which would read as trouble, so data keeps our hues in every theme.
        hues = {"rate": base.primary, "draft": base.secondary, "power": base.accent}
        states = {"good": theme.success, "warn": theme.warning, "bad": theme.error}
        self._colours = {role: Color.parse(value or base.primary) for role, value in (hues | states).items()} | {
            "text": text,
            "ground": self._ground,
            "heat": self._ground.blend(text, 0.62).blend(Color.parse(base.primary), 0.18),
            "dim": self._ground.blend(text, 0.6),
            "faint": self._ground.blend(text, 0.24),
            "selected": self._ground.blend(text, 0.14),
        }

    def style(self, role: str) -> Style:
        if role not in self._styles:
            self._styles[role] = self._build(role)
        return self._styles[role]

    def styles(self, roles: Sequence[str]) -> list[Style]:
        for role in set(roles).difference(self._styles):
            self.style(role)
        return list(map(self._styles.__getitem__, roles))

    def _build(self, role: str) -> Style:
        ink, _, ground = role.removeprefix("bold ").partition(" on ")
        bold = Style(bold=role.startswith("bold ") or None)
        if not self._colour:
            words = [
                _WITHOUT_COLOUR.get("dim" if ink.startswith("dim/") else ink, ""),
                "reverse" if ground == "selected" or ink == "ground" else "",
            ]
            return bold + Style.parse(" ".join(words).strip() or "none")
        return bold + Style(color=self._mix(ink).rich_color, bgcolor=self._mix(ground or "ground").rich_color)

    def _mix(self, name: str) -> Color:
        name, _, percent = name.partition("/")
        return self._ground.blend(self._colours[name], int(percent) / 100) if percent else self._colours[name]
