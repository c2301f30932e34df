"""What Textual's pilot has no call for."""

import asyncio

from textual import events


async def taken_in(app):
    """Waits until all input so far has been handled, or the app has ended. An event that does nothing goes last."""
    last = events.InputEvent()
    app._driver.send_message(last)
    async with asyncio.timeout(60):
        while not last.is_forwarded and app.return_code is None:
            await asyncio.sleep(0.002)


async def drag(pilot, start, end):
    await pilot.mouse_down(offset=start)
    await pilot.hover(offset=end)
    await pilot.mouse_up(offset=end)
    await pilot.pause()


async def wheel(pilot, place, steps):
    """Positive steps scroll down."""
    kind = events.MouseScrollDown if steps > 0 else events.MouseScrollUp
    for _ in range(abs(steps)):
        pilot.app.post_message(kind(None, *place, 0, 0, 0, False, False, False))
    await taken_in(pilot.app)
    await pilot.pause()
    await pilot.wait_for_scheduled_animations()
