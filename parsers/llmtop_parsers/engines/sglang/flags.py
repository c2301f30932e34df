"""SGLang's flags."""

from llmtop_parsers.controls import Control, Controls
from llmtop_parsers.flags import API_KEY, HOST, PORT, Flag, FlagTable, any_text, bare_name, keyword, switch
from llmtop_parsers.settings import SettingsTable

OPTIONS = FlagTable(HOST, PORT, API_KEY, Flag("--ssl-cert-file --ssl-certfile", any_text))
_ALWAYS_READ = (
    Flag("--context-length"),
    Flag("--max-running-requests"),
    Flag("--max-total-tokens"),
    Flag("--max-prefill-tokens"),
    Flag("--chunked-prefill-size"),
    Flag("--mem-fraction-static"),
    Flag("--cpu-offload-gb"),
    Flag("--page-size"),
    Flag("--cuda-graph-max-bs"),
    Flag("--tp-size --tensor-parallel-size --tp"),
    Flag("--pp-size --pipeline-parallel-size"),
    Flag("--dp-size --data-parallel-size --dp"),
    Flag("--ep-size --expert-parallel-size --ep"),
    Flag("--dtype", keyword),
    Flag("--kv-cache-dtype", keyword),
    Flag("--quantization", keyword),
    Flag("--attention-backend", keyword),
    Flag("--schedule-policy", keyword),
    switch("--disable-radix-cache"),
    switch("--disable-cuda-graph"),
    switch("--disable-overlap-schedule"),
    switch("--enable-torch-compile"),
    switch("--enable-hierarchical-cache"),
    Flag("--speculative-algorithm", keyword),
    Flag("--speculative-draft-model-path --speculative-draft-model", bare_name),
    Flag("--speculative-num-steps"),
    Flag("--speculative-eagle-topk"),
    Flag("--speculative-num-draft-tokens"),
)
# The model is told by its name, and the seed is drawn at each launch. `-m` and `-u` are Python's own.
_NO_SETTINGS = (
    *OPTIONS.flags,
    Flag("--model-path --model --tokenizer-path --served-model-name --download-dir --random-seed -m"),
    switch("-u"),
)
SETTINGS = SettingsTable(_ALWAYS_READ, (), ignored=_NO_SETTINGS)

# Those that a fix may change.
CONTROLS: Controls = {
    "slots": (Control("--max-running-requests"),),
    "no CUDA graphs": (Control("--disable-cuda-graph", "off", is_switch=True),),
    "no prompt reuse": (Control("--disable-radix-cache", "off", is_switch=True),),
    "metrics": (Control("--enable-metrics", is_switch=True),),
}

# Its log prints every argument, given or not.
LOGGED_DEFAULTS = {
    "--tp-size": "1",
    "--dp-size": "1",
    "--pp-size": "1",
    "--ep-size": "1",
    "--cpu-offload-gb": "0",
    "--dtype": "auto",
    "--kv-cache-dtype": "auto",
    "--max-prefill-tokens": "16384",
    "--schedule-policy": "fcfs",
    "--disable-cuda-graph": "off",
    "--disable-overlap-schedule": "off",
    "--disable-radix-cache": "off",
    "--enable-hierarchical-cache": "off",
    "--enable-torch-compile": "off",
}
