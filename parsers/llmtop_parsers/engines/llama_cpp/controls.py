"""The flags of llama-server that a fix may change, and the builds that have them.

Where the build that brought a change is not known, the ranges leave a gap around it, and no fix is given within that.
"""

from llmtop_parsers.builds import Builds
from llmtop_parsers.controls import Control, Controls
from llmtop_parsers.engines.llama_cpp.flags import DRAFT_LENGTH

WITH_SHARED_CONTEXT = Builds(first=6050)
WITH_AUTO_FLASH_ATTENTION = Builds(first=6441)
BEFORE_PROMPT_CACHE = Builds(last=6700)
WITH_PROMPT_CACHE = Builds(first=6800)
WITH_FIT = Builds(first=7423)
WITH_OLD_DRAFT_FLAGS = Builds(last=8900)
WITH_NEW_DRAFT_FLAGS = Builds(first=9100)
BEFORE_MIN_STEP = Builds(last=9300)
WITH_MIN_STEP = Builds(first=9354)
# The oldest build that was seen to have these flags.
_SINCE_8646 = Builds(first=8646)
# --load-mode has replaced --mlock in the first of these, and had not in the second.
_WITH_LOAD_MODE = Builds(first=11669)
_BEFORE_LOAD_MODE = Builds(last=9354)


def _draft_flags(new: str, default: str | None, old: str, old_setting: str) -> tuple[Control, ...]:
    return Control(new, default, WITH_NEW_DRAFT_FLAGS), Control(old, None, WITH_OLD_DRAFT_FLAGS, stored_as=old_setting)


def _ngram_length(drafter: str) -> tuple[Control, ...]:
    new = Control(f"--spec-ngram-{drafter}-size-m", "48", WITH_NEW_DRAFT_FLAGS)
    return new, Control("--spec-ngram-size-m", "48", _SINCE_8646.narrowed(WITH_OLD_DRAFT_FLAGS))


CONTROLS: Controls = {
    "whole context": (Control("--ctx-size"),),
    # It is on only while --parallel is left out, so a fix that sets that must name this too.
    "shared context": (Control("--kv-unified", builds=WITH_SHARED_CONTEXT, is_switch=True),),
    "context cap": (Control("--kv-unified-per-slot", builds=WITH_MIN_STEP),),
    "slots": (Control("--parallel"),),
    "key cache type": (Control("--cache-type-k", "f16"),),
    # Without flash attention, a quantised cache of values ends the server at its load.
    "value cache type": (Control("--cache-type-v", "f16", needs="flash attention"),),
    "flash attention": (Control("--flash-attn", "auto", WITH_AUTO_FLASH_ATTENTION),),
    "prompt cache": (Control("--cache-ram", "8192", WITH_PROMPT_CACHE),),
    # At 0, every request has its slot saved, and is looked up in the prompt cache.
    "slot similarity": (Control("--slot-prompt-similarity", builds=WITH_PROMPT_CACHE),),
    "prompt reuse": (Control("--cache-prompt", "on", _SINCE_8646, is_switch=True),),
    "checkpoints": (Control("--ctx-checkpoints", "32", _SINCE_8646),),
    "checkpoint spacing": (
        Control("--checkpoint-min-step", None, WITH_MIN_STEP),
        Control("--checkpoint-every-n-tokens", "8192", _SINCE_8646.narrowed(BEFORE_MIN_STEP)),
    ),
    "whole window": (Control("--swa-full", "off", Builds(first=5649), is_switch=True),),
    "batch": (Control("--batch-size", "2048"),),
    "threads": (Control("--threads"),),
    "batch threads": (Control("--threads-batch"),),
    "gpu layers": (Control("--n-gpu-layers"),),
    "automatic placement": (Control("--fit", "on", WITH_FIT),),
    "locked memory": (
        Control("--load-mode", "auto", _WITH_LOAD_MODE, on="mmap+mlock"),
        Control("--mlock", "off", _BEFORE_LOAD_MODE, is_switch=True),
    ),
    "sleep": (Control("--sleep-idle-seconds", builds=_SINCE_8646),),
    "draft length": _draft_flags(DRAFT_LENGTH, None, "--draft-max", DRAFT_LENGTH),
    "least draft length": _draft_flags("--spec-draft-n-min", "0", "--draft-min", "--spec-draft-n-min"),
    "ngram-mod length": _draft_flags("--spec-ngram-mod-n-max", "64", "--draft-max", DRAFT_LENGTH),
    "least ngram-mod length": _draft_flags("--spec-ngram-mod-n-min", "48", "--draft-min", "--spec-draft-n-min"),
    "ngram-simple length": _ngram_length("simple"),
    "ngram-map-k length": _ngram_length("map-k"),
    "ngram-map-k4v length": _ngram_length("map-k4v"),
    "drafter": (Control("--spec-type", builds=_SINCE_8646),),
    "draft model": (Control("--model-draft", stored_as="--spec-draft-model"),),
    "metrics": (Control("--metrics", is_switch=True),),
    "slots route": (Control("--slots", is_switch=True),),
    "log file": (Control("--log-file"),),
    # Older builds list their buffers anyway, and at that level they print prompts.
    "log detail": (Control("--verbosity", builds=WITH_NEW_DRAFT_FLAGS),),
    "log prefix": (Control("--log-prefix", is_switch=True),),
    "log times": (Control("--log-timestamps", is_switch=True),),
}
