"""llmtop doctor"""

import asyncio
import sys
from argparse import Namespace
from collections.abc import Iterator

from llmtop import input_problems, units
from llmtop.commands import setup
from llmtop.commands.checks import check_answers
from llmtop.missing_flags import MissingFlags, missing_flags
from llmtop.model.server import Retention, Server
from llmtop.model.session import Session
from llmtop.monitor import Monitor
from llmtop.reports.document import Block, Heading, Sentence, Table, write_text
from llmtop.run import Run
from llmtop.sources.attachment import Attachment
from llmtop_parsers.engines import LLAMA_CPP
from llmtop_parsers.gpu_sample import GpuSample
from llmtop_parsers.gpu_vendors import vendor_named

Row = tuple[str, str, str]

_OK = "✓"
_PARTLY = "!"
_BROKEN = "✖"
_GPU_TIMEOUT_S = 10.0
_ROUTES_GIVE = {
    "metrics": "the queue and live acceptance",
    "slots": "each slot's phase and its live rate",
}
_COUNTERS_GIVE = {"metrics": "live rates, exact totals and latency percentiles"}
_GPU_FIELDS = {
    "power_w": "draw",
    "limit_w": "power limit",
    "default_limit_w": "default limit",
    "temperature_c": "temperature",
    "memory_total": "memory",
    "load": "load",
    "clock_mhz": "clocks",
    "throttles": "throttle reasons",
    "energy_j": "energy",
    "pcie_gen": "PCIe link",
    "fan": "fan",
}


def _log_rows(server: Server, attachment: Attachment | None, missing: MissingFlags | None) -> Iterator[Row]:
    status = server.sources.get("log")
    if status is None and not server.lists_requests:
        yield _PARTLY, "log", "None, so a crash is seen without its cause. Fix: give its log as a SOURCE."
    elif status is None:
        fix = "" if missing and missing.figures else " Fix: give its log as a SOURCE."
        yield _PARTLY, "log", f"None, so no request has its own timings or acceptance.{fix}"
    elif status.state == "disabled":
        yield _PARTLY, "log", input_problems.describe(status)
    elif status.state == "down":
        yield _BROKEN, "log", f"{status.detail.rstrip('.')}.{_group_fix(status.detail)}"
    else:
        name = f"{attachment.log.label}: " if attachment and attachment.log else ""
        count = units.plural(server.log_totals.requests, "request")
        yield _OK, "log", f"{name}{count} so far." if server.lists_requests else f"{name}gives rates and load."
        yield from ((_PARTLY, "log", notice) for notice in input_problems.skipped_lines(server))
        if server.engine == LLAMA_CPP and not server.clock.has_times:
            yield _PARTLY, "log", "It has no times, so its past has no timeline."
        if server.engine == LLAMA_CPP and server.launch.log_lacks_buffers:
            yield _PARTLY, "log", "It does not list layers and buffers, and may hide cache events."


def _group_fix(complaint: str) -> str:
    lowered = complaint.lower()
    if "docker" in lowered and "permission denied" in lowered:
        return " Fix: sudo usermod -aG docker $USER, then log in again."
    if "insufficient permissions" in lowered:
        return " Fix: sudo usermod -aG systemd-journal $USER, then log in again."
    return ""


def _http_rows(server: Server, missing: MissingFlags | None) -> Iterator[Row]:
    http = server.sources.get("http")
    if http is None:
        yield (_PARTLY, "server", "No URL, so there is no queue and no live acceptance. Fix: give its URL as a SOURCE.")
    elif http.state in input_problems.TROUBLED:
        yield _BROKEN, "server", input_problems.describe(http)
    else:
        what = (
            "no model loaded"
            if server.is_router or server.residents == ()
            else server.facts.model or "a model with no name"
        )
        asleep = " Asleep, and left so." if http.state == "asleep" else ""
        yield _OK, "server", f"{server.engine}, {what}.{asleep}"
    for route, gives in (_ROUTES_GIVE if server.lists_requests else _COUNTERS_GIVE).items():
        if status := server.sources.get(route):
            if status.state == "ok":
                yield _OK, f"/{route}", f"Gives {gives}."
            elif status.state == "resting":
                yield _OK, f"/{route}", units.sentence(status.detail)
            elif status.state == "disabled" and missing:
                yield _PARTLY, f"/{route}", f"It is off, so llmtop lacks {gives}."
            else:
                yield _PARTLY, f"/{route}", f"Without it, llmtop lacks {gives}. Fix: {status.detail.rstrip('.')}."


def _gap_rows(server: Server) -> Iterator[Row]:
    """Yields a row for each reason that figures are unknown, where a log tells of requests.

    Such a log would seem to tell everything. An engine's counters speak for themselves.
    """
    if server.lists_requests and server.ownership.reads_log:
        reasons = dict.fromkeys(filter(None, server.ownership.gaps))
        yield from ((_PARTLY, "unknown", f"{reason}.") for reason in reasons)


def _process_rows(server: Server, attachment: Attachment | None) -> Iterator[Row]:
    process = attachment and attachment.process
    remote = server.placement and not server.placement.local
    if process:
        sleeps = ", set to sleep when idle" if process.launch.sleeps else ""
        yield _OK, "process", f"pid {process.process.pid}{sleeps}."
    elif remote and not (server.placement and server.placement.rig):
        yield (_PARTLY, "process", "It is on another machine, so this one's GPUs are not shown. Fix: give --gpu-url.")
    if not process and server.answered and server.engine == LLAMA_CPP and "log" not in server.sources:
        yield (
            _PARTLY,
            "sleep",
            "Polls may keep it awake. Fix, if it has --sleep-idle-seconds: give its log, or --may-sleep.",
        )


def _gpu_rows(session: Session) -> Iterator[Row]:
    for status in session.gpu_status.values():
        if status.state != "ok":
            yield (
                _PARTLY if status.state == "absent" else _BROKEN,
                "GPU",
                units.sentence(status.detail),
            )
    for gpu in session.gpus.values():
        yield from ((mark, f"GPU {gpu.sample.index}", text) for mark, text in _card_rows(gpu.sample))
    if any(gpu.sample.refresh_s for gpu in session.gpus.values()):
        yield _PARTLY, "DCGM", "By default it collects only every 30 s. Fix: start dcgm-exporter with -c 1000."


def _card_rows(sample: GpuSample) -> Iterator[tuple[str, str]]:
    given = [words for field, words in _GPU_FIELDS.items() if getattr(sample, field) is not None]
    if sample.lost:
        fault = vendor_named(sample.vendor).fault
        yield _BROKEN, f"The driver has lost it. Fix: look for {fault} with sudo dmesg, and reboot."
    elif sample.asleep:
        yield _OK, f"{sample.name or sample.vendor} is asleep, and left so. It is read once something wakes it."
    elif not given:
        yield _BROKEN, f"{sample.name or 'It'} is listed, but gives no reading. Fix: check the access to its device."
    else:
        mark = _OK if sample.name else _PARTLY
        yield mark, f"{sample.name or 'A card with no name'} gives {', '.join(given)}."
        yield from ((_PARTLY, text) for text in _gaps(sample))


def _gaps(sample: GpuSample) -> Iterator[str]:
    vendor = vendor_named(sample.vendor)
    expected = {field: words for field, words in _GPU_FIELDS.items() if field not in vendor.never_gives}
    missing = {field: words for field, words in expected.items() if getattr(sample, field) is None}
    if sample.key.startswith("remote-"):
        # It is not read from another machine, whatever that one gives.
        missing.pop("energy_j", None)
    if sample.mig and "load" in missing:
        del missing["load"]
        yield "It is split by MIG, so the driver gives no load."
    if missing and sample.refresh_s:
        yield (
            f"dcgm-exporter does not give {', '.join(missing.values())}. "
            "Fix, where the card has them: start it with -f and llmtop's monitoring/dcgm-counters.csv."
        )
    elif missing:
        fix = f" Fix: {vendor.get_power}." if vendor.get_power and "power_w" in missing else ""
        yield f"Its driver does not give {', '.join(missing.values())}.{fix}"


def _blocks(monitor: Monitor) -> Iterator[Block]:
    session = monitor.run.session
    attachments = {one.target.name: one for one in monitor.attachments}
    for server in session.servers:
        attachment = attachments.get(server.group)
        missing = missing_flags(server)
        yield Heading(server.name)
        yield Table(
            "",
            (),
            [
                *_http_rows(server, missing),
                *_log_rows(server, attachment, missing),
                *_gap_rows(server),
                *_process_rows(server, attachment),
            ],
        )
        if missing:
            yield Sentence(f"Fix: {missing.step}.")
    if not session.servers:
        yield Heading("Servers")
        yield Sentence(f"{_PARTLY} None is running here. Fix: start one, or give its URL or its log.")
    yield Heading("GPUs")
    yield Table("", (), list(_gpu_rows(session)))


async def _examine(monitor: Monitor) -> None:
    await monitor.read_once()
    reading = asyncio.ensure_future(monitor.read_gpus_once())
    await asyncio.wait([reading], timeout=_GPU_TIMEOUT_S)


def run(arguments: Namespace) -> int:
    targets = setup.targets_from(arguments)
    if recording := setup.recording_in(targets):
        count = sum(1 for _ in recording.records())
        print(f"{_OK} A recording of {units.plural(count, 'record')}.", *recording.notices)
        return 0
    this_run = Run(setup.settings_from(arguments), Retention(0, for_screen=False))
    monitor = Monitor(this_run, targets, setup.options_from(arguments))
    setup.run_async(_examine(monitor))
    write_text(_blocks(monitor), sys.stdout, is_list=True)
    if targets:
        check_answers(this_run.session, targets, watched=False)
    return 0
