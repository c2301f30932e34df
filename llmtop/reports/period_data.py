"""How a report names the period that it covers."""

from llmtop.figures.dates import date_and_time, local_time
from llmtop.period.replay import Period
from llmtop.reports.data import Data


def with_period(summary: Data, period: Period) -> Data:
    notices = list(summary["notices"])
    if period.is_local:
        notices.append("The log names no time zone, so --since takes its times to be in this machine's.")
    if not any(server["has_work"] for server in summary["servers"]):
        notices.append("No work was done in this period.")
    return summary | {"since": local_time(period.since), "notices": notices}


def period_words(summary: Data) -> str:
    since = summary.get("since")
    return f"This covers only what came since {date_and_time(since)}." if since else ""
