"""The server is short of CPU: other programs take its cores, it has too many threads, or a quota holds it back."""

import math
from collections.abc import Sequence
from statistics import median_high

from llmtop import units
from llmtop.figures.placement import has_weights_on_cpu
from llmtop.findings.advice import advice_for
from llmtop.findings.context import ServerContext
from llmtop.findings.finding import Evidence, Verdict, Wish
from llmtop.findings.host.window import Stretch, costly_stretch, latest_work, priced, share_words, stretch_of
from llmtop.findings.wording import Tense, Words, busiest_sentence, clipped, tensed
from llmtop.model.host.delays import DelayCause, workers_in
from llmtop.model.host.usage import Work
from llmtop.model.launches.launch import Launch
from llmtop.model.server import Server
from llmtop.records import Program

_CAUSES: tuple[DelayCause, ...] = ("programs", "threads", "quota")
_LEAST_CROWDED_S = 3.0
# A program is named if it took this share of what all others took of the server's cores.
_NAMED_SHARE = 0.2
_NAMED_PROGRAMS = 2
_FEW_CORES = 2


def cpu_contention(context: ServerContext) -> Verdict | None:
    window = latest_work(context.server)
    return (_by_readings(context, window) if window else None) or _by_log(context.server)


def _by_readings(context: ServerContext, window: Sequence[Work]) -> Verdict | None:
    least_share = context.settings.cpu_contention
    by_programs = costly_stretch(window, "programs", least_share)
    by_quota = costly_stretch(window, "quota", least_share)
    if by_quota and (by_programs is None or by_quota.lost_s("quota") >= by_programs.lost_s("programs")):
        return _on_quota(context, by_quota)
    if by_programs:
        return _on_programs(context, by_programs)
    crowded = stretch_of(window, lambda work: work.delays.is_crowded)
    if crowded and crowded.seconds >= _LEAST_CROWDED_S:
        return _on_threads(context, crowded)
    return None


def _by_log(server: Server) -> Verdict | None:
    """Judges the threads by the log's count of the machine's CPUs, until the host's readings show them crowded."""
    launch = server.launch
    cpus = launch.loaded.facts.cpus
    if not cpus or launch.host.work.crowded_s >= _LEAST_CROWDED_S or server.phase != "ready":
        return None
    for flag in ("--threads", "--threads-batch"):
        threads = launch.settings.get(flag, "")
        if threads.isdecimal() and int(threads) > cpus and _works_on_cpu(launch):
            return _on_logged_threads(server, flag, int(threads), cpus)
    return None


def _on_logged_threads(server: Server, flag: str, threads: int, cpus: int) -> Verdict:
    def words(tense: Tense) -> Words:
        point = f"{threads} threads {tense('take', 'took')} turns on a machine with {units.plural(cpus, 'CPU')}."
        return Words(f"{point} Every step {tense('waits', 'waited')} for each of them.")

    setting = advice_for(server.engine).threads if flag == "--threads" else flag
    step = f"Set {setting} to the number of physical cores, which is {cpus} at most."
    verdict = tensed("cpu_contention", "warning", words, step, {"cause": "threads", "workers": threads})
    return verdict._replace(wishes=(Wish("fewer threads"),))


def _works_on_cpu(launch: Launch) -> bool:
    """A log that counts the CPUs also lists the GPUs. With all the layers on one of those, the threads rest."""
    loaded = launch.loaded
    has_gpu = loaded.facts.has_gpu or loaded.lists_devices or loaded.logged.gpu_bytes
    return not has_gpu or has_weights_on_cpu(launch, launch.shape)


def _workers(stretch: Stretch) -> int:
    return median_high(len(workers_in(work.reading)) for work in stretch.work)


def _evidence(stretch: Stretch, cause: DelayCause) -> Evidence:
    evidence: Evidence = {"cause": cause, "workers": _workers(stretch), "allowed_cores": stretch.latest.allowed_cores}
    if share := stretch.share(cause):
        evidence["lost_share"] = share
    return evidence


def _rivals(stretch: Stretch) -> list[Program]:
    """Returns the programs that took most of the server's cores at the latest reading that names any."""
    for work in reversed(stretch.work):
        reading = work.reading
        least_cores = _NAMED_SHARE * (reading.others_cpu_s or 0.0) / reading.seconds
        if rivals := [one for one in reading.programs if one.shares_cores and one.cores >= least_cores]:
            return rivals[:_NAMED_PROGRAMS]
    return []


def _on_programs(context: ServerContext, stretch: Stretch) -> Verdict:
    rivals = _rivals(stretch)
    evidence = _evidence(stretch, "programs")
    evidence["busiest"] = units.cores_by_name(rivals) or None
    share = share_words(context, stretch.share("programs"))

    def words(tense: Tense) -> Words:
        loss = f"{tense('loses', 'lost')} {share} of its time"
        point = f"Other programs {tense('take', 'took')} the server's CPU: it {loss}"
        headline = f"{rivals[0].name} {tense('takes', 'took')} the server's CPU: it {loss}." if rivals else f"{point}."
        return Words(f"{point} waiting.{busiest_sentence(evidence)}", clipped(headline))

    step = "Stop them, or move them to cores that the server does not use (taskset)."
    if min(evidence["workers"], evidence["allowed_cores"] or 1) > 1:
        step += f" If they must stay, lower {advice_for(context.server.engine).threads} to leave them a core."
    return priced("cpu_contention", words, step, evidence, stretch, _CAUSES)


def _on_threads(context: ServerContext, stretch: Stretch) -> Verdict:
    evidence = _evidence(stretch, "threads")
    allowed = stretch.latest.allowed_cores

    def words(tense: Tense) -> Words:
        point = f"{evidence['workers']} threads {tense('take', 'took')} turns on the server's {units.cores(allowed)}."
        if "lost_share" not in evidence:
            return Words(f"{point} Every step {tense('waits', 'waited')} for each of them.")
        switching = f"Switching them {tense('takes', 'took')} ~{evidence['lost_share']:.0%} of its time"
        return Words(f"{point} {switching}, and waiting for each other may {tense('take', 'have taken')} more.")

    step = f"Set {advice_for(context.server.engine).threads} to {allowed}, or let the server use more cores."
    verdict = priced("cpu_contention", words, step, evidence, stretch, _CAUSES)
    # With the whole of a large machine, the server's own count of its physical cores is better than ours of its CPUs.
    has_all = allowed == stretch.latest.machine.cores and (allowed or 0) > _FEW_CORES
    wish = Wish("fewer threads", None if has_all else allowed)
    # The cost is only that of switching: four threads on one core showed 10% to 16%, where the client lost 13% to over
    # 50%. So it is a warning however small that is.
    return verdict._replace(costs_more=True, wishes=(wish,), other_step=None if has_all else "Let it use more cores.")


def _on_quota(context: ServerContext, stretch: Stretch) -> Verdict:
    quota = max(work.reading.quota_cores or 0.0 for work in stretch.work)
    evidence = _evidence(stretch, "quota")
    evidence["quota_cores"] = quota
    share = share_words(context, stretch.share("quota"))

    def words(tense: Tense) -> Words:
        stops = f"{tense('stops', 'stopped')} the server for {share} of its time"
        message = f"A CPU quota of {units.cores(quota)} {stops}."
        return Words(message, clipped(message))

    step = "Raise the quota: --cpus in Docker, CPUQuota in a unit, or the CPU limit of a pod."
    verdict = priced("cpu_contention", words, step, evidence, stretch, _CAUSES)
    if not evidence["workers"] > quota >= 1:
        return verdict
    cores = math.floor(quota)
    either = f"{step} Or set {advice_for(context.server.engine).threads} to {cores}."
    return verdict._replace(next_step=either, other_step=step, wishes=(Wish("fewer threads", cores),))
