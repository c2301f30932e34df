"""llama.cpp's llama-server, and its fork ik_llama.cpp."""

from llmtop_parsers.engine import Benchmarking, Engine
from llmtop_parsers.engines.llama_cpp import controls, flags, http, log

ENGINE = Engine(
    name="llama.cpp",
    process_name=r"(?:ik_)?llama[-_]server(?:[-_.][\w.-]+)?",
    multi_tool_name=r"llama(?:\.exe)?",
    server_subcommands=("serve", "server"),
    default_ports=(8080, 9931),
    routes=(http.PROPS, http.MODELS, http.CHILDREN, http.METRICS, http.SLOTS),
    owner="llamacpp",
    metric_prefix="llamacpp",
    options=flags.OPTIONS,
    settings=flags.SETTINGS,
    logged_defaults=flags.LOGGED_DEFAULTS,
    controls=controls.CONTROLS,
    reads_config=True,
    log_rules=log.SERVER_RULES,
    benchmarking=Benchmarking(
        metrics_variable="LLAMA_ARG_ENDPOINT_METRICS",
        port_variable="LLAMA_ARG_PORT",
        request_options={"ignore_eos": True, "cache_prompt": False},
    ),
)
