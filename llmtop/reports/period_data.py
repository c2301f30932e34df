"""How a report names the period that it covers."""

from llmtop.model.wall_clock import Moment
from llmtop.period.replay import Period
from llmtop.reports import clock
from llmtop.reports.data import Data


def with_period(summary: Data, period: Period) -> Data:
    notices = list(summary["notices"])
    if period.is_local:
        notices.append("The log names no time zone, so --since takes its times to be in this machine's.")
    if not any(server["has_work"] for server in summary["servers"]):
        notices.append("No work was done in this period.")
    return summary | {"since": clock.start_keys(Moment(period.since))["started_at"], "notices": notices}


def period_words(summary: Data) -> str:
    since = summary.get("since")
    return f"This covers only what came since {clock.shown({'started_at': since})}." if since else ""
