"""Writes a command as one line for bash or zsh, or for PowerShell."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence

from llmtop.restart.secrets import Placeholder, Word
from llmtop.restart.start import Output, Start

# PowerShell splits a bare word that has a dash and then a dot, and reads one with a comma as a list.
_BARE_IN_POWERSHELL = re.compile(r"--?[A-Za-z][\w-]*|[A-Za-z][\w.-]*|0|[1-9]\d{0,8}", re.ASCII)
# It takes curly quotes for straight ones.
_SPECIAL_IN_DOUBLE_QUOTES = '`$"“”„'
_SINGLE_QUOTES = re.compile("['‘’‚‛]")


def posix_word(word: Word) -> str:
    if isinstance(word, Placeholder):
        return f'{word.prefix}"${{{word.variable}:?}}"'
    if word.isprintable():
        return shlex.quote(word)
    # Pasted as it is, a control character would act on the terminal, inside quotes too.
    data = word.encode(errors="surrogateescape")
    escaped = (chr(byte) if 32 <= byte < 127 and byte not in b"'\\!" else f"\\x{byte:02x}" for byte in data)
    return f"$'{''.join(escaped)}'"


def posix_words(words: Iterable[Word]) -> str:
    return " ".join(map(posix_word, words))


def _redirection(output: Output) -> str:
    """Always appends, so that the earlier launch stays in the log to be compared with."""
    stdout, stderr = (posix_word(file) if file else "" for file in (output.stdout, output.stderr))
    if output.is_through_tee:
        return f"{'2>&1 ' if stderr else ''}| tee -a {stdout}"
    if stdout and stdout == stderr:
        return f">> {stdout} 2>&1"
    return " ".join(f"{sign} {file}" for sign, file in ((">>", stdout), ("2>>", stderr)) if file)


def posix_command(start: Start, words: Sequence[Word], variables: Mapping[str, Word], unset: Sequence[str]) -> str:
    parts = [
        f"cd {posix_word(start.folder)} &&" if start.folder else "",
        "env" if unset else "",
        *(f"-u {name}" for name in unset),
        *(f"{name}={posix_word(value)}" for name, value in variables.items()),
        f"taskset -c {','.join(map(str, start.cpus))}" if start.cpus else "",
        posix_words(words),
        _redirection(start.output),
    ]
    return " ".join(filter(None, parts))


def _powershell_text(word: Word) -> str:
    if isinstance(word, Placeholder):
        value = f"(Get-Content Env:{word.variable} -ErrorAction Stop)"
        return f"('{word.prefix}' + {value})" if word.prefix else value
    if word.isprintable():
        return "'" + _SINGLE_QUOTES.sub(r"\g<0>\g<0>", word) + "'"
    escaped = (
        one if one.isprintable() and one not in _SPECIAL_IN_DOUBLE_QUOTES else f"$([char]{ord(one)})" for one in word
    )
    return f'"{"".join(escaped)}"'


def powershell_words(words: Iterable[Word]) -> str:
    return " ".join(
        word if isinstance(word, str) and _BARE_IN_POWERSHELL.fullmatch(word) else _powershell_text(word)
        for word in words
    )


def powershell_command(start: Start, words: Sequence[Word], variables: Mapping[str, Word], unset: Sequence[str]) -> str:
    """Windows does not tell where a process's output goes, so there is no redirection."""
    parts = [
        f"Set-Location -LiteralPath {_powershell_text(start.folder)} -ErrorAction Stop" if start.folder else "",
        *(f"$env:{name} = $null" for name in unset),
        *(f"$env:{name} = {_powershell_text(value)}" for name, value in variables.items()),
        f"& {powershell_words(words)}",
    ]
    return "; ".join(filter(None, parts))
