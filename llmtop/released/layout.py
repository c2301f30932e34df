"""The regions that `compose` gives its frames."""

import math

from textual.geometry import Region

from llmtop.ui.layout import Needs

_ROOMY_HEIGHT = 30
_TALL_HEIGHT = 50
_CACHE_HEIGHT = 7
_SLOT_CELL_WIDTH = 18
_MIN_TIMELINE = 6
_MIN_BOTTOM = 5


def _side_by_side(region: Region, weights: dict[str, float]) -> dict[str, Region]:
    places = {}
    x = region.x
    reached = 0.0
    for name, weight in weights.items():
        reached += weight
        right = region.x + round(region.width * reached / sum(weights.values()))
        places[name] = Region(x, region.y, right - x, region.height)
        x = right
    return places


def _top_row(region: Region, needs: Needs) -> dict[str, Region]:
    weights = {"decode": 30.0} | ({"draft": 27.0} if needs.drafts and region.width >= 50 else {})
    if region.width >= 72 or (len(weights) == 1 and region.width >= 50):
        if needs.gpus:
            weights["gpu"] = 38.0 if needs.gpus == 1 else 46.0
        else:
            weights["cache"] = 34.0
    if needs.gpus and (region.width >= 180 or (not needs.drafts and region.width >= 110)):
        weights["cache"] = 27.0
    return _side_by_side(region, weights)


def _slots_height(slots: int, width: int) -> int:
    """Returns the height of the Slots panel, with its border, when the slots stand in a grid."""
    return 2 + max(2, math.ceil(slots / (width // _SLOT_CELL_WIDTH)))


def _bottom_row(region: Region, needs: Needs, cache_is_shown: bool) -> dict[str, Region]:
    weights = {"slots": 42.0} if needs.slots and region.width >= 72 else {}
    if not weights and not cache_is_shown and region.width >= 72:
        weights = {"cache": 42.0}
        cache_is_shown = True
    if needs.requests:
        weights["requests"] = 58.0
    if region.width >= 180 or not needs.requests:
        weights["events"] = 40.0
    places = _side_by_side(region, weights)
    slots = places.get("slots")
    if slots and not cache_is_shown and slots.height - _CACHE_HEIGHT >= _slots_height(needs.slots, slots.width):
        places["slots"], places["cache"] = slots.split_horizontal(slots.height - _CACHE_HEIGHT)
    return places


def frame_places(width: int, height: int) -> tuple[dict[str, Region], Region]:
    """The bars above and below, and the room between them."""
    headline = 2 if height >= _ROOMY_HEIGHT else 1
    bars = {"header": Region(0, 0, width, 1), "headline": Region(0, 1, width, headline)}
    if height < 8:
        return bars, Region(0, 2, width, max(0, height - 2))
    return bars | {"keys": Region(0, height - 1, width, 1)}, Region(0, 1 + headline, width, height - headline - 2)


def _top_height(screen_height: int) -> int:
    if screen_height >= _TALL_HEIGHT:
        return 9
    return 8 if screen_height >= _ROOMY_HEIGHT else 5


def dashboard_places(body: Region, screen_height: int, needs: Needs) -> dict[str, Region]:
    top = _top_height(screen_height)
    if needs.gpus > 1:
        top = max(top, min(needs.gpus + 3, body.height - _MIN_TIMELINE - _MIN_BOTTOM))
    if body.height < top + _MIN_TIMELINE:
        return _top_row(body, needs)
    upper, rest = body.split_horizontal(top)
    places = _top_row(upper, needs)
    if rest.height < _MIN_TIMELINE + _MIN_BOTTOM:
        return places | {"timeline": rest}
    timeline, bottom = rest.split_horizontal(rest.height - max(_MIN_BOTTOM, round(rest.height * 0.4)))
    return places | {"timeline": timeline} | _bottom_row(bottom, needs, "cache" in places)
