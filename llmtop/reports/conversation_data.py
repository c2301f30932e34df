"""A report's data on conversations, and on the prompt that they read again."""

from llmtop.findings.server.reread_fixes import fix_for
from llmtop.model.requests.request import Request
from llmtop.model.server import Server
from llmtop.reports.figures import Data


def turn_data(request: Request) -> Data:
    turn = request.turn
    is_known = request.status == "completed" and request.cached is not None
    return {
        "conversation": turn.conversation if turn else None,
        "turn": turn.number if turn else None,
        "diverged_at": turn.diverged_at if turn else None,
        "reread_tokens": request.missed_tokens if is_known else None,
        "reread_s": request.missed_seconds if is_known else None,
        "reread_cause": request.miss_cause,
    }


def conversation_data(server: Server) -> Data | None:
    """None where no log says how much of each prompt was reused."""
    totals = server.log_totals
    if totals.completed == totals.cached_unknown:
        return None
    by_launch = [launch.conversations for launch in server.launches]
    causes = sorted(totals.causes.items(), key=lambda item: -item[1].seconds)
    return {
        "count": sum(conversations.count for conversations in by_launch),
        "causes": [
            {
                "cause": cause,
                "requests": of_cause.requests,
                "reread_tokens": of_cause.tokens,
                "reread_s": of_cause.seconds,
                "fix": fix_for(cause, server.engine).step,
            }
            for cause, of_cause in causes
        ],
        "requests_in_doubt": sum(conversations.doubtful_requests for conversations in by_launch),
        "seconds_in_doubt": sum(conversations.doubtful_s for conversations in by_launch),
    }
