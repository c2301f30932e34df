"""The next steps that depend on the engine, because they name its flags."""

from llmtop_parsers.engine import Advice
from llmtop_parsers.engines import ENGINES
from llmtop_parsers.events import EngineName


def advice_for(engine: EngineName | None) -> Advice:
    return ENGINES[engine].advice if engine else Advice()
