"""Lines that llmtop adds to a log. As lines, they are recorded and replayed like the server's own."""

import json

from llmtop_parsers.flags import Values

SETTINGS = "llmtop: settings "
STARTED_WITH = "llmtop: started with "


def settings_line(values: Values, *, starting: bool) -> str:
    """Stands in for a line that cannot be kept, because it has paths or keys among its settings."""
    return (STARTED_WITH if starting else SETTINGS) + json.dumps(values, sort_keys=True)
