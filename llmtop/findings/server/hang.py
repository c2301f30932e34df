"""A server that has stopped working, though its process or its port is still there."""

from llmtop.findings.context import ServerContext
from llmtop.findings.finding import Evidence, Severity, Verdict
from llmtop.findings.wording import Tense, Words, tensed
from llmtop.model.hangs.standstill import Certainty, Hang, Routes, Task, Use
from llmtop.units import duration

_SEVERITIES: dict[Certainty, Severity] = {"possible": "info", "likely": "warning", "sure": "critical"}
# Each pair is in the present, and in the past.
_LEADS: dict[Certainty, tuple[str, str]] = {
    "possible": ("may be hung", "may have been hung"),
    "likely": ("seems hung", "seemed hung"),
    "sure": ("is hung", "was hung"),
}
_WHEN: dict[Task, str] = {"reply": " in mid-reply", "nothing": " while idle", "prompt": ""}
_ROUTES: dict[Routes, tuple[str, str]] = {
    "late": ("Its main loop answers no poll, though /props does", "Its main loop answered no poll, though /props did"),
    "silent": ("None of its routes answers", "None of its routes answered"),
    "frozen": ("It has requests, and its counts stand still", "It had requests, and its counts stood still"),
    "unread": ("Its log has stopped in mid-request", "Its log had stopped in mid-request"),
}
_USES: dict[Use, tuple[str, str]] = {
    "resting": (", and its process does no work", ", and its process did no work"),
    "waiting": (", and it uses no CPU", ", and it used no CPU"),
    "busy": (", while it keeps a CPU busy", ", while it kept a CPU busy"),
}
_KERNEL_LOG = "sudo dmesg"


def server_hung(context: ServerContext) -> Verdict | None:
    standstill = context.server.standstill
    if standstill is None or standstill.hang is None:
        return None
    hang = standstill.hang
    lasted = duration(standstill.seconds)

    def words(tense: Tense) -> Words:
        if hang.use == "stopped":
            lead = tense("The server is hung: its process is stopped", "The server was hung: its process was stopped")
            message = f"{lead}, as by Ctrl-Z or SIGSTOP. It {tense('has made', 'made')} no progress for {lasted}."
            return Words(message, f"{lead}. No progress for {lasted}.")
        lead = f"The server {tense(*_LEADS[hang.certainty])}{_WHEN[hang.task]}: no progress for {lasted}."
        signs = tense(*_ROUTES[hang.routes]) + tense(*_USES.get(hang.use, ("", "")))
        return Words(f"{lead} {signs}.{_doubt(hang)}")

    evidence: Evidence = {"no_progress_s": round(standstill.seconds, 1), "routes": hang.routes, "process": hang.use}
    evidence["during"] = None if hang.task == "prompt" else hang.task
    step, command = _next_step(hang, has_gpu=bool(context.gpus))
    verdict = tensed("server_hung", _SEVERITIES[hang.certainty], words, step, evidence)
    return verdict._replace(since=standstill.since, reading=(standstill.seconds,), command=command)


def _doubt(hang: Hang) -> str:
    if hang.certainty != "possible":
        return ""
    if hang.routes != "unread":
        return " One very long batch looks the same."
    return " A log that lags looks the same" + (", as does a server that was killed." if hang.use == "unseen" else ".")


def _next_step(hang: Hang, *, has_gpu: bool) -> tuple[str, str | None]:
    """Returns the step, and the command that it names."""
    if hang.stopped_pids:
        command = f"kill -CONT {' '.join(map(str, hang.stopped_pids))}"
        return f"Resume it, with fg in its shell or: {command}", command
    if hang.certainty == "possible":
        if hang.routes == "unread":
            return "Give llmtop the server's URL too, which tells them apart.", None
        if hang.use == "unseen":
            return "Run llmtop on the server's machine, where its CPU use tells them apart.", None
        return "If no long prompt was sent, restart it.", None
    if has_gpu and hang.use in ("busy", "waiting"):
        return f"Restart it, and look for a fault of the GPU with: {_KERNEL_LOG}", _KERNEL_LOG
    return "Restart it. For a bug report, first save its stacks with gdb or py-spy.", None
