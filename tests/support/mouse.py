"""What Textual's pilot has no call for."""

from textual import events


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
    await pilot.pause()
    await pilot.wait_for_scheduled_animations()
