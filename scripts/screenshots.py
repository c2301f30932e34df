"""Draws screenshots/ from the real screen, on the demo's simulated run. Needs the DejaVu Sans Mono font."""

import asyncio
import os
import time
from dataclasses import replace

from PIL import Image, ImageDraw, ImageFont

from llmtop.playback.demo import DEMO
from llmtop.simulation import Conditions
from tests.support.screen import StillDemo, showing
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
    "light": ((120, 40), {"seconds": 21}, "", "llmtop-light"),
}


def picture(screen) -> Image.Image:
    fonts = [ImageFont.truetype(f"DejaVuSansMono{weight}.ttf", _FONT_SIZE) for weight in ("", "-Bold")]
    rows, (columns, _) = screen.app.screen._compositor.render_strips(), screen.app.size
    size = columns * _WIDTH + 2 * _MARGIN, len(rows) * _HEIGHT + 2 * _MARGIN
    image = Image.new("RGB", size, screen.app.current_theme.background)
    draw = ImageDraw.Draw(image)
    for row, strip in enumerate(rows):
        top = _MARGIN + row * _HEIGHT
        for column, (char, style) in enumerate((char, piece.style) for piece in strip for char in piece.text):
            left = _MARGIN + column * _WIDTH
            right, bottom = left + _WIDTH - 1, top + _HEIGHT - 1
            draw.rectangle((left, top, right, bottom), style.bgcolor.triplet)
            # Terminals draw blocks themselves, so that they meet, and take lines from the regular weight.
            if char in _BLOCKS:
                height = _HEIGHT * (_BLOCKS.index(char) + 1) // 8
                draw.rectangle((left, bottom + 1 - height, right, bottom), style.color.triplet)
            elif char != " ":
                draw.text((left, top), char, style.color.triplet, fonts[bool(style.bold) and char < "─"])
    return image


async def main() -> None:
    for name, (size, options, keys, theme) in _SHOTS.items():
        async with showing(StillDemo(**options), size, theme=theme) as screen:
            await screen.press(*keys)
            await screen.pilot.pause()
            picture(screen).save(REPOSITORY / "screenshots" / f"{name}.png", optimize=True)


if __name__ == "__main__":
    os.environ.pop("NO_COLOR", None)
    os.environ["TZ"] = "UTC"
    time.tzset()
    asyncio.run(main())
