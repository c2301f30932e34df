"""What a server's command line, environment and config files say about it."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from llmtop_compat import keep_old_names
from llmtop_parsers.engines import ENGINES, LLAMA_CPP
from llmtop_parsers.engines.llama_cpp.flags import DRAFT_LENGTH, sleeps
from llmtop_parsers.events import EngineName, LaunchSettings
from llmtop_parsers.flags import ON, FlagTable, Values, as_settings, whole_number

DEFAULT_PORTS: dict[EngineName, tuple[int, ...]] = {name: engine.default_ports for name, engine in ENGINES.items()}

_PROCESS_NAMES = re.compile(
    "|".join(name for engine in ENGINES.values() for name in (engine.process_name, engine.multi_tool_name) if name)
)
_ADDRESS = re.compile(r"(?:http://)?\[?(.*?)\]?:(\d{1,5})/?")
# The sections of a config.ini that hold for every model. The later wins, wherever it stands in the file.
_COMMON_SECTIONS = (("*",), ("", "default"))


class CommandLine(NamedTuple):
    engine: EngineName
    host: str | None
    port: int | None
    api_prefix: str
    https: bool
    api_key: str | None
    api_key_file: str | None
    log_file: str | None
    logs_to_stdout: bool
    sleeps: bool
    draft_length: int | None
    settings: LaunchSettings = ()
    # As it was given, so perhaps relative to the server's folder. Never shown or stored.
    model_path: str | None = None
    # The Unix socket that it listens on, in place of a port.
    socket: str | None = None


def may_be_server(process_name: str) -> bool:
    """Whether a process of this name may be a server. It rules most out without reading their command lines."""
    return _PROCESS_NAMES.fullmatch(process_name) is not None


def engine_of_command(process_name: str, args: Sequence[str]) -> EngineName | None:
    start = " ".join(word.replace(" ", "_") for word in args[:6])
    for engine in ENGINES.values():
        if engine.multi_tool_name and re.fullmatch(engine.multi_tool_name, process_name):
            if len(args) > 1 and args[1] in engine.server_subcommands:
                return engine.name
        elif engine.command:
            if re.match(engine.command, start):
                return engine.name
        elif engine.process_name and re.fullmatch(engine.process_name, process_name):
            return engine.name
    return None


def parse_command(
    args: Sequence[str],
    environment: Mapping[str, str],
    engine: EngineName = LLAMA_CPP,
    config_texts: Sequence[str] = (),
) -> CommandLine:
    """Reads how a server was started.

    The command line wins over the environment, and that over the config.ini texts, of which the last wins.
    """
    known = ENGINES[engine]

    def read(table: FlagTable) -> Values:
        values: Values = {}
        if known.reads_config:
            for text in config_texts:
                for sections in _COMMON_SECTIONS:
                    values |= table.read_ini(text, sections)
        return values | table.read_environment(environment) | table.read_arguments(args)

    options = read(known.options)
    settings = read(known.settings)
    host, port = _address(options)
    keys = options.get("--api-key")
    return CommandLine(
        engine=engine,
        host=host,
        port=port,
        api_prefix=options.get("--api-prefix", ""),
        https="--ssl-cert-file" in options,
        api_key=keys and keys.split(",")[0],
        api_key_file=options.get("--api-key-file"),
        log_file=options.get("--log-file"),
        logs_to_stdout=known.logs_to_stdout or options.get("--log-jsonl") == ON,
        sleeps=sleeps(options),
        draft_length=whole_number(settings.get(DRAFT_LENGTH)),
        settings=as_settings(settings),
        model_path=options.get("--model"),
        socket=host if host and host.endswith(".sock") else options.get("--uds"),
    )


def _address(options: Values) -> tuple[str | None, int | None]:
    if address := _ADDRESS.fullmatch(options.get("--listen", "")):
        return address[1], int(address[2])
    # A server may listen on a list of hosts. One that has a port is preferred to a Unix socket.
    hosts = [host.strip() for host in options.get("--host", "").split(",") if host.strip()]
    host = min(hosts, key=lambda host: host.endswith(".sock"), default=None)
    return host, whole_number(options.get("--port"))


keep_old_names(__name__)
