"""llmtop: a terminal monitor for LLM serving runs that says why a run is slow. docs/api.md describes its API."""

from typing import TYPE_CHECKING

import llmtop_compat  # noqa: F401  (lets moved modules be imported from their old paths)
from llmtop.errors import UserError

__all__ = ["UserError", "compare", "report"]

if TYPE_CHECKING:
    from llmtop.api import compare, report
else:

    def __getattr__(name: str) -> object:
        """Loads the API at its first use, because the command line starts through this module too."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from llmtop import api

        return getattr(api, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
