"""What must hold between a report's findings and its time accounts."""

import math

_OF_DECODE = ("acceptance_drop", "speculation_ineffective", "step_rate_drop", "power_capped")
_OWN_PART = {"slow_cache_saves": "cache_save_s", "decode_stalls": "stalled_s"}
_ROUNDING_S = 1e-6


def _most_s(kind, time):
    if kind == "queueing":
        return time["queued_s"]
    if kind == "model_reloads":
        return time["load_s"]
    if kind in _OWN_PART:
        return time[_OWN_PART[kind]]
    return time["decode_s"] if kind in _OF_DECODE and time["decode_s"] is not None else time["busy_s"]


def _accounts(finding, report):
    """Its launch's. One with no launch may have arisen in any launch of its server, and a GPU's on any server."""
    own = [server for server in report["servers"] if server["name"] == finding["subject"]]
    if own and finding["launch"] is not None:
        return [own[0]["launches"][finding["launch"]]["time"]]
    return [server["time"] for server in own or report["servers"]]


def check_costs(report):
    """Asserts of a JSON report that each finding's cost is a part of the time in which it arose."""
    for finding in report["findings"]:
        cost_s = finding["cost_s"]
        if cost_s is None:
            assert finding["worst_episode_cost_s"] is None, finding
            continue
        assert 0 <= (finding["worst_episode_cost_s"] or 0) <= cost_s + _ROUNDING_S, finding
        accounts = _accounts(finding, report)
        bounds = [_most_s(finding["kind"], time) for time in accounts]
        if bounds and None not in bounds:
            assert cost_s <= sum(bounds) + _ROUNDING_S, (finding, bounds)
        if finding["kind"] in _OWN_PART and finding["launch"] is not None:
            assert cost_s == finding["evidence"][_OWN_PART[finding["kind"]]] == bounds[0], finding
        if "seconds_lost" in finding["evidence"] and finding["launch"] is not None:
            (time,) = accounts
            assert cost_s == finding["evidence"]["seconds_lost"] == time["prefill_repeated_s"], finding
            assert math.isclose(finding["evidence"]["share_of_busy"], cost_s / time["busy_s"]), finding
