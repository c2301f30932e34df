"""Draws screenshots/ from the real screen, on the demo and a recording. Needs the DejaVu Sans Mono font."""

import asyncio
import os
import time
from dataclasses import replace

from PIL import Image, ImageDraw, ImageFont
from rich.style import Style

from llmtop.playback.demo import DEMO
from llmtop.simulation import Conditions
from tests.support.hosts import BUSY_LOOPS, run_until
from tests.support.screen import Still, StillDemo, showing
from tests.support.tools import REPOSITORY

_FONT_SIZE, _WIDTH, _HEIGHT, _MARGIN = 20, 12, 24, 12
_BLOCKS = "▁▂▃▄▅▆▇█"
_CROWDED = replace(DEMO, slots=32, gpus=8, conditions=lambda time: Conditions(clients=32))
# Each has its size, its feed, the keys to press, and its theme.
_SHOTS = {
    "power-cap": ((120, 40), {"seconds": 56}, "", "llmtop"),
    "acceptance-drop-80x24": ((80, 24), {"seconds": 21}, "", "llmtop"),
    "healthy-140x44": ((140, 44), {}, "", "llmtop"),
    "crowded-200x60": ((200, 60), {"scenario": _CROWDED, "seconds": 60}, "", "llmtop"),
    "findings": ((100, 24), {"seconds": 56}, "f", "llmtop"),
    "conversations": ((120, 32), {"seconds": 56}, "v", "llmtop"),
    "light": ((120, 40), {"seconds": 21}, "", "llmtop-light"),
}


def _colours(style):
    """The ink and the ground. Without colour, they are those of a dark terminal."""
    plain = "gray" if style.dim else "lightgray"
    ink = (style.color and style.color.triplet) or plain
    ground = (style.bgcolor and style.bgcolor.triplet) or "black"
    return (ground, ink) if style.reverse else (ink, ground)


def picture(screen) -> Image.Image:
    fonts = [ImageFont.truetype(f"DejaVuSansMono{weight}.ttf", _FONT_SIZE) for weight in ("", "-Bold")]
    rows, (columns, _) = screen.app.screen._compositor.render_strips(), screen.app.size
    size = columns * _WIDTH + 2 * _MARGIN, len(rows) * _HEIGHT + 2 * _MARGIN
    image = Image.new("RGB", size, _colours(screen.app.palette.style("text"))[1])
    draw = ImageDraw.Draw(image)
    for row, strip in enumerate(rows):
        top = _MARGIN + row * _HEIGHT
        for column, (char, style) in enumerate(
            (char, piece.style or Style()) for piece in strip for char in piece.text
        ):
            left = _MARGIN + column * _WIDTH
            right, bottom = left + _WIDTH - 1, top + _HEIGHT - 1
            ink, ground = _colours(style)
            draw.rectangle((left, top, right, bottom), ground)
            # Terminals draw blocks themselves, so that they meet, and take lines from the regular weight.
            if char in _BLOCKS:
                height = _HEIGHT * (_BLOCKS.index(char) + 1) // 8
                draw.rectangle((left, bottom + 1 - height, right, bottom), ink)
            elif char != " ":
                draw.text((left, top), char, ink, fonts[bool(style.bold) and char < "─"])
    return image


async def main() -> None:
    for name, (size, options, keys, theme) in _SHOTS.items():
        async with showing(StillDemo(**options), size, theme=theme) as screen:
            await screen.press(*keys)
            await screen.pilot.pause()
            picture(screen).save(REPOSITORY / "screenshots" / f"{name}.png", optimize=True)
    async with showing(Still(run_until(BUSY_LOOPS, seconds=20)), (120, 32), theme="llmtop") as screen:
        await screen.press("8")
        picture(screen).save(REPOSITORY / "screenshots/host.png", optimize=True)


if __name__ == "__main__":
    os.environ.pop("NO_COLOR", None)
    os.environ["TZ"] = "UTC"
    time.tzset()
    asyncio.run(main())
