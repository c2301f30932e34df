"""How a server was started. It holds keys and paths, so it is never part of a record."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from llmtop_parsers.editing import table_of
from llmtop_parsers.engines import LLAMA_CPP
from llmtop_parsers.events import EngineName

_CONFIG_FLAGS = ("--models-preset", "--config", "-config")


class Starter(NamedTuple):
    """The program that starts a server, and so holds its settings."""

    kind: Literal["container", "compose", "unit", "user unit", "router", "llama-swap", "macOS app", "Windows app"]
    # What it calls the server, and the file that it reads. Either is empty where it is unknown.
    name: str = ""
    file: str = ""


class Output(NamedTuple):
    """The files that a server's output is redirected to."""

    stdout: str | None = None
    stderr: str | None = None
    # They are written by `tee`, at the other end of a pipe.
    is_through_tee: bool = False


# With no repr, so that a traceback shows none of it.
@dataclass(frozen=True, repr=False)
class Start:
    engine: EngineName | None = None
    pid: int | None = None
    # The program comes first.
    arguments: tuple[str, ...] = ()
    # Only the variables that bear on a server.
    environment: Mapping[str, str] = field(default_factory=dict)
    # The same of llmtop itself, which the user's shell is taken to have too.
    own_environment: Mapping[str, str] = field(default_factory=dict)
    # All that it takes to start it again could be read, which is not so of another user's process.
    is_whole: bool = False
    # Its working directory, if a relative path needs that.
    folder: str | None = None
    # The CPUs that it is pinned to, if it is.
    cpus: tuple[int, ...] = ()
    output: Output = field(default_factory=Output)
    # None for a server that was started by hand or by a script.
    starter: Starter | None = None
    is_on_windows: bool = False


def of_model(router: Start, name: str, engine: EngineName | None) -> Start:
    """Returns the start of a model behind llama-swap or llama.cpp's router."""
    flags = table_of(router.engine).flags_in(router.arguments)
    file = next((one.values[0] for one in flags if one.spelling in _CONFIG_FLAGS and one.values), "")
    if router.engine == "llama-swap":
        return Start(engine, starter=Starter("llama-swap", name, file))
    # llama.cpp's router hands its own flags and variables on to every model.
    return Start(
        LLAMA_CPP, arguments=router.arguments, environment=router.environment, starter=Starter("router", name, file)
    )
