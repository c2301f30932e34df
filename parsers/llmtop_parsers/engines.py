"""Each engine's safe routes. No other path is ever requested."""

from llmtop_parsers import llama_http
from llmtop_parsers.routes import Route

LLAMA_CPP = "llama.cpp"

ROUTES: dict[str, dict[str, Route]] = {
    engine: {route.path: route for route in routes}
    for engine, routes in {
        LLAMA_CPP: (
            llama_http.PROPS,
            llama_http.MODELS,
            llama_http.CHILDREN,
            llama_http.METRICS,
            llama_http.SLOTS,
        ),
    }.items()
}
