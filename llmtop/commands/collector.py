"""Spares the garbage collector work that would find nothing."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def long_lived() -> Iterator[None]:
    """Keeps the garbage collector off what the block makes, now and later. Use it to load modules, which never die."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
