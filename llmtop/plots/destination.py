"""Whether a plot can be drawn and saved, which is settled before any source is read."""

import importlib
import logging
import os
from collections.abc import Iterable
from pathlib import Path

from llmtop.errors import UserError

_SUFFIXES = (".png", ".svg")
_STANDARD_STREAMS = {0: "standard input", 1: "standard output"}
_NO_MATPLOTLIB = "--plot needs matplotlib: in your clone of llmtop, run pip install '.[plots]'"


def check(file: str | None, sources: Iterable[str | Path] = ()) -> None:
    """Refuses a plot that cannot be drawn or saved, or that would replace one of the `sources` being read."""
    if file is None:
        return
    path = Path(file)
    if path.suffix.lower() not in _SUFFIXES:
        raise UserError(f"--plot {file}: the name must end in .png or .svg")
    try:
        _check_not_in_use(path, sources)
        _check_writable(path)
    except OSError as error:
        raise UserError(f"--plot {file}: {error.strerror}") from None
    # It warns on standard error of its font cache, and of a home folder that is read-only.
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    try:
        importlib.import_module("matplotlib")
    except ImportError:
        raise UserError(_NO_MATPLOTLIB) from None
    except ValueError as error:
        raise UserError(f"--plot: matplotlib refuses its settings: {error}") from None


def _is_same_file(path: Path, other: str | Path | int) -> bool:
    try:
        return os.path.samestat(path.stat(), os.stat(other))  # noqa: PTH116  (it may be a descriptor)
    except (OSError, ValueError):
        return False


def _check_not_in_use(path: Path, sources: Iterable[str | Path]) -> None:
    if any(_is_same_file(path, source) for source in sources):
        raise UserError(f"--plot {path}: that file is a source, and would be overwritten")
    for descriptor, name in _STANDARD_STREAMS.items():
        if _is_same_file(path, descriptor):
            raise UserError(f"--plot {path}: that file is {name}, and would be overwritten")


def _check_writable(path: Path) -> None:
    """Raises OSError if the file cannot be written. It leaves things as it found them."""
    if not path.exists():
        target = Path(os.path.realpath(path))
        target.touch(exist_ok=False)
        target.unlink()
    elif path.is_file():
        path.open("ab").close()
    else:
        raise UserError(f"--plot {path}: not a plain file")
