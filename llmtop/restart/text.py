"""The text that applies a fix to a server: its whole command, what to change elsewhere, or only the change."""

from typing import NamedTuple

from llmtop.restart.instructions import flags_to_set, instructions, place_of
from llmtop.restart.secrets import Secrets
from llmtop.restart.shells import posix_command, posix_word, posix_words, powershell_command
from llmtop.restart.start import Start
from llmtop_parsers.editing import edited
from llmtop_parsers.fix import Fix


class RestartText(NamedTuple):
    text: str
    # What the text is and what it changes, with nothing of the server's own command. It starts in lower case.
    summary: str
    # What the user has to do before the text will work.
    warnings: tuple[str, ...] = ()


def restart_text(start: Start, fix: Fix) -> RestartText:
    """Says as much as `start` allows. With an empty one, that is only the change."""
    if start.starter:
        text = instructions(start, start.starter, fix)
        return RestartText(text, f"what to change in {place_of(start.starter)}, to run it {fix.in_words}")
    if start.is_whole:
        return _whole_command(start, fix)
    removal = f"# remove {posix_words(fix.unset)}" if fix.unset else ""
    return RestartText(" ".join(filter(None, [_additions(fix), removal])), f"only the change, to run it {fix.in_words}")


def _additions(fix: Fix) -> str:
    variables = [f"{name}={posix_word(value)}" for name, value in fix.env.items()]
    return " ".join([*variables, *map(posix_word, flags_to_set(fix))])


def _whole_command(start: Start, fix: Fix) -> RestartText:
    edit = edited(start.engine, start.arguments, start.environment, fix)
    secrets = Secrets()
    variables = {
        name: secrets.in_value(name, value)
        for name, value in edit.environment.items()
        if name in fix.env or value != start.own_environment.get(name)
    }
    # A dropped variable may still be exported in the shell that the server was started from.
    unset = sorted({*start.own_environment, *edit.dropped_variables} - edit.environment.keys())
    words = secrets.in_arguments(start.engine, edit.arguments)
    write = powershell_command if start.is_on_windows else posix_command
    warnings = []
    if secrets.variables:
        warnings.append(f"Secrets are left out: first set {', '.join(secrets.variables)}.")
    if edit.not_found:
        warnings.append(f"The command had no {posix_words(edit.not_found)}: look in the server's config file.")
    return RestartText(write(start, words, variables, unset), f"the server's command, {fix.in_words}", tuple(warnings))
