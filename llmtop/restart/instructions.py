"""What to change where another program starts the server: in a container, a unit, a preset or a config."""

from llmtop.restart.secrets import Secrets
from llmtop.restart.shells import posix_word, posix_words, powershell_words
from llmtop.restart.start import Start, Starter
from llmtop_parsers.editing import edited, flag_words
from llmtop_parsers.fix import Fix
from llmtop_parsers.text import printable

# What to call the place, and the line that sets a variable there.
_PLACES = {
    "container": ("the container", "-e {name}={value}"),
    "compose": ("the Compose service", "- {name}={value}"),
    "unit": ("the unit", "Environment={name}={value}"),
    "user unit": ("the unit", "Environment={name}={value}"),
    "router": ("the router's preset", "{name}={value}"),
    "llama-swap": ("llama-swap's config", "- {name}={value}"),
    "macOS app": ("the Ollama app", "launchctl setenv {name} {value}"),
    "Windows app": ("the Ollama app", "setx {name} {value}"),
}


def flags_to_set(fix: Fix) -> list[str]:
    return [word for pair in fix.set.items() for word in flag_words(*pair)]


def place_of(starter: Starter) -> str:
    return _PLACES[starter.kind][0]


def instructions(start: Start, starter: Starter, fix: Fix) -> str:
    """Returns the lines to paste, among comments that say where they go."""
    name = posix_word(starter.name) if starter.name else ""
    file = posix_word(starter.file) if starter.file else ""
    if starter.kind == "router":
        return "\n".join(_for_router(start, starter, file, fix))
    for_flags, for_variables, last = _steps(starter, name, file)
    quoted = powershell_words if starter.kind == "Windows app" else posix_words
    lines = []
    if fix.set:
        lines += [f"# {for_flags}, set:", posix_words(flags_to_set(fix))]
    if old := _to_remove(start, fix):
        lines.append(f"# {'Remove' if fix.set else for_flags + ', remove'}: {old}")
    if fix.env:
        lines.append(f"# {for_variables}:")
        lines += [_PLACES[starter.kind][1].format(name=key, value=quoted([value])) for key, value in fix.env.items()]
    return "\n".join([*lines, f"# {last}"])


def _steps(starter: Starter, name: str, file: str) -> tuple[str, str, str]:
    """Returns where the flags go, where the variables go, and how the change takes effect."""
    match starter.kind:
        case "container":
            container = f"the container {name}" if name else "its container"
            return (
                f"In the command that creates {container}, after the image",
                f"In the command that creates {container}, before the image",
                "Then remove the container and create it again. A restart keeps the old settings.",
            )
        case "compose":
            service = f"the service {name} in {file or 'its Compose file'}"
            return f"In the command of {service}", f"In the environment of {service}", "Then: docker compose up -d"
        case "unit" | "user unit":
            systemctl = "sudo systemctl" if starter.kind == "unit" else "systemctl --user"
            return (
                f"In ExecStart ({systemctl} edit --full {name}), or in the script that it runs",
                f"Under [Service] ({systemctl} edit {name})",
                f"Then: {systemctl} restart {name}",
            )
        case "llama-swap":
            model = f"{f'the model {name}' if name else 'this model'} in {file or place_of(starter)}"
            return (
                f"In the cmd of {model}",
                f"In the env of {model}",
                "Then restart llama-swap, unless it runs with -watch-config.",
            )
        case _:
            return "In the server's command", "Run this in a terminal", "Then quit the Ollama app, and open it again."


def _to_remove(start: Start, fix: Fix) -> str:
    """Returns what the fix replaces or drops, as the server's own command and variables spell it."""
    edit = edited(start.engine, start.arguments, start.environment, fix)
    old = Secrets().in_arguments(start.engine, edit.old_arguments)
    return posix_words([*old, *edit.dropped_variables, *edit.not_found])


def _for_router(start: Start, starter: Starter, file: str, fix: Fix) -> list[str]:
    preset = file or "a preset file, which the router is given with --models-preset"
    lines = [f"# In {preset}:", f"[{printable(starter.name) or 'MODEL'}]"]
    lines += [f"{flag.lstrip('-')} = {'true' if value is None else value}" for flag, value in fix.set.items()]
    if fix.unset:
        lines.append(f"# Remove, there and under [*]: {', '.join(flag.lstrip('-') for flag in fix.unset)}")
    edit = edited(start.engine, start.arguments, start.environment, fix)
    if old := [*Secrets().in_arguments(start.engine, edit.old_arguments), *edit.dropped_variables]:
        lines.append(f"# The router's own command overrides a preset, so remove from it: {posix_words(old)}")
        lines.append("# If its other models need that, put it under [*].")
    lines += [f"# Start the router with {name}={posix_word(value)}" for name, value in fix.env.items()]
    return [*lines, "# Then restart the router."]
