"""The ceiling and what fits are one key away."""

from tests.support.screen import StillDemo, showing


async def test_the_ceiling_and_what_fits():
    async with showing(StillDemo()) as screen:
        assert "ceiling" not in screen.text and "bandwidth" not in screen.text
        await screen.press("1")
        await screen.shows("936 GB/s ÷ 16.", "decode")
        assert "16.09 GB of weights" in screen.text and "in each of 2 streams" in screen.text
        await screen.press("escape", "3")
        await screen.shows("~85.2k more tokens fit", "gpu")
        assert "more with -ctk q8_0 -ctv q8_0" in screen.text
