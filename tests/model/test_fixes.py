"""A fix is exact, and safe for its launch."""

import random

import pytest

from llmtop.figures.context_room import fit_of, room_of
from llmtop.findings.finding import Finding, Verdict, Wish
from llmtop.findings.fixes.plan import Plan
from llmtop.findings.fixes.remedies import REMEDIES
from llmtop.findings.fixes.steps import Situation, with_steps
from llmtop.model.memory.model_shape import CACHE_TYPE_BYTES
from llmtop.records import CacheWidth
from llmtop_parsers.builds import Builds
from llmtop_parsers.command import parse_command
from llmtop_parsers.editing import edited
from llmtop_parsers.fix import merged
from tests.support.hosts import GIB
from tests.support.launches import BUILD_9222, HEADER, NEWEST, TOKEN_BYTES, Launches, layout_of
from tests.support.logs import capture_records, capture_text, new_run, run_of

MIB = 1 << 20
BUILD_5649 = ("build: 5649 (abcdef1) with cc",)
BUILD_7423 = ("build: 7423 (abcdef1) with cc",)


def steps(launches, *wishes):
    """Returns the verdicts of findings that each wish for one thing."""
    server = launches.server
    fit = fit_of(server, server.launch, launches.run.session.gpus_of(server))
    situation = Situation(Plan(server.launch, server.engine, room_of(server.launch, fit)))
    verdicts = (Verdict("queueing", "warning", "It waits.", "Wait.", {}, wishes=(wish,)) for wish in wishes)
    findings = (Finding("rig", False, verdict, verdict, ((0, None),)) for verdict in verdicts)
    return [finding.worst for finding in with_steps(findings, lambda _: situation)]


def step(flags, wish, prompt=900, **machine):
    return steps(Launches(**machine).start(flags).ask(prompt), wish)[0]


CONTEXT = Wish("more context", 2264)
SLOTS = Wish("more slots", 8)
SHORTER = Wish("shorter drafts", 2)
SWA = HEADER._replace(windowed=CacheWidth(32768, 32768), window=1024)


@pytest.mark.parametrize(
    ("flags", "wish", "machine", "words"),
    [
        # The slots go on sharing the context, which must hold eight of the requests that were seen.
        ("-c 2048", SLOTS, {}, "with --parallel 8 --kv-unified --ctx-size 10240"),
        ("-c 65536", SLOTS, {"free_vram": GIB}, "with --parallel 8 --kv-unified"),
        ("-c 65536 -np 4 -kvu", SLOTS, {}, "with --parallel 8"),
        ("-c 8192 -np 4", SLOTS, {}, "with --parallel 8 --ctx-size 16384"),
        ("-c 8192 -np 4", SLOTS, {"free_vram": GIB + 700 * MIB}, "with --parallel 6 --ctx-size 12288"),
        ("-c 2048 -np 1", SLOTS, {"build": BUILD_5649}, "with --parallel 8 --ctx-size 16384"),
        ("-c 2048 -np 1", CONTEXT, {}, "with --ctx-size 8192"),
        ("-c 2048 -np 1", Wish("more context", 2264, growth=400), {}, "with --ctx-size 16384"),
        ("-c 2048 -np 1", CONTEXT, {"trained": 4096}, "with --ctx-size 4096"),
        ("-c 8192 -np 4", CONTEXT, {}, "with --ctx-size 32768"),
        ("-c 8192 -np 4", CONTEXT, {"free_vram": GIB}, "with --kv-unified"),
        ("-c 2048 -np 4 -kvu", CONTEXT, {}, "with --ctx-size 8192"),
        ("-c 16384 --kv-unified-per-slot 2048", CONTEXT, {"build": NEWEST}, "with --kv-unified-per-slot 8192"),
        # With the layers set by hand, --fit keeps no margin.
        ("-c 2048 -np 1 -ngl 99", CONTEXT, {"free_vram": GIB}, "with --ctx-size 8192"),
        ("-c 2048 -np 1 -fitt 512", CONTEXT, {"free_vram": GIB}, "with --ctx-size 5120"),
        (
            "-c 2048 -np 1",
            CONTEXT,
            {"free_vram": GIB},
            "with --ctx-size 3072 --cache-type-k q8_0 --cache-type-v q8_0",
        ),
        ("-c 8192", Wish("smaller cache"), {}, "with --cache-type-k q8_0 --cache-type-v q8_0"),
        ("-c 8192 -fa off", Wish("smaller cache"), {}, "with --cache-type-k q8_0"),
        ("-c 8192", Wish("smaller cache"), {"build": BUILD_5649}, "with --cache-type-k q8_0"),
        ("-c 65536", Wish("less context"), {}, "with --ctx-size 8192"),
        ("-c 8192 -ctk q8_0 -ctv q4_0", Wish("common cache types"), {}, "with --cache-type-v q8_0"),
        ("-c 8192 -ctk q8_0 -ctv q4_0", Wish("common cache types"), {"free_vram": GIB}, "with --cache-type-k q4_0"),
        ("-c 8192 -cram 0", Wish("more prompt cache"), {}, "with --cache-ram 8192"),
        ("-c 8192 -cram 0", Wish("more prompt cache"), {"free_ram": 2 * GIB}, "with --cache-ram 1024"),
        ("-c 8192", Wish("more prompt cache"), {}, "with --cache-ram 16384"),
        ("-c 8192 --no-cache-prompt", Wish("prompt reuse"), {}, "with --cache-prompt and without --no-cache-prompt"),
        ("-c 8192", Wish("closer checkpoints"), {}, "with --checkpoint-every-n-tokens 128 --batch-size 128"),
        (
            "-c 8192",
            Wish("closer checkpoints"),
            {"free_vram": GIB},
            "with --checkpoint-every-n-tokens 512 --batch-size 512",
        ),
        ("-c 8192", Wish("closer checkpoints"), {"build": NEWEST}, "with --checkpoint-min-step 128"),
        ("-c 8192 -ctxcp 2 -cpent 64 -b 64", Wish("closer checkpoints"), {}, "with --ctx-checkpoints 32"),
        ("-c 8192", Wish("whole window"), {"header": SWA}, "with --swa-full"),
        ("-c 8192 -t 8 -tb 16", Wish("fewer threads", 4), {}, "with --threads 4 --threads-batch 4"),
        ("-c 8192 -t 32", Wish("fewer threads"), {}, "without --threads"),
        ("-c 8192 --spec-type draft-mtp", SHORTER, {}, "with --spec-draft-n-max 2"),
        ("-c 8192 -md d.gguf --draft-min 5", SHORTER, {"build": BUILD_7423}, "with --draft-max 2 --draft-min 1"),
        ("-c 8192 --spec-type ngram-simple", SHORTER, {}, "with --spec-ngram-simple-size-m 16"),
        ("-c 8192 --spec-type ngram-mod", SHORTER, {}, "with --spec-ngram-mod-n-max 16 --spec-ngram-mod-n-min 8"),
        ("-c 8192 --spec-type draft-simple -md d.gguf", Wish("no drafts"), {}, "without --spec-type or --model-draft"),
        ("-c 8192 -ngl 20", Wish("fitted layers"), {}, "without --n-gpu-layers"),
        ("-c 8192", Wish("locked memory"), {}, "with --mlock"),
        ("-c 8192", Wish("locked memory"), {"build": ("build: 11669 (abc) with cc",)}, "with --load-mode mmap+mlock"),
        ("-c 8192 --sleep-idle-seconds 60", Wish("staying loaded"), {}, "without --sleep-idle-seconds"),
    ],
)
def test_the_fix_and_its_sentence(flags, wish, machine, words):
    verdict = step(flags, wish, **machine)
    assert verdict.fix, verdict.next_step
    assert verdict.fix.in_words == words
    assert verdict.next_step.startswith(f"Restart {words}: ")


@pytest.mark.parametrize(
    ("flags", "wish", "machine", "words"),
    [
        ("-c 2048 -np 1", CONTEXT, {"trained": 2048}, "trained for 2,048 tokens"),
        ("-c 2048 -np 1 -ctk q8_0 -ctv q8_0", CONTEXT, {"free_vram": GIB}, "would not fit"),
        ("-c 2048 -np 1", CONTEXT, {"free_vram": 9 * GIB, "header": None}, "If there is memory for it, restart with"),
        ("-c 8192 -np 4", SLOTS, {"free_vram": GIB}, "Another slot would not fit"),
        ("-c 8192 -cram 0", Wish("more prompt cache"), {"free_ram": 100 * MIB}, "too little free RAM"),
        ("-c 65536", Wish("whole window"), {"header": SWA, "free_vram": 2 * GIB}, "which is not free"),
        ("-c 8192 --mlock", Wish("locked memory"), {}, "ulimit -l"),
        ("-c 8192 -ngl 20 --fit off", Wish("fitted layers"), {}, "Raise -ngl"),
        ("-c 8192 -md d.gguf", SHORTER, {"build": ()}, "An older build calls it --draft-max"),
        # The rest are in force already, or do not apply, so the rule's own step stands.
        ("-c 8192 -ctk q4_0 -ctv q4_0", Wish("smaller cache"), {}, "Wait."),
        ("-c 8192 -np 8", SLOTS, {}, "Wait."),
        ("-c 8192 -t 4", Wish("fewer threads", 4), {}, "Wait."),
        ("-c 8192 -cram -1", Wish("more prompt cache"), {}, "Wait."),
        ("-c 8192", Wish("prompt reuse"), {}, "Wait."),
        ("-c 8192", Wish("fitted layers"), {}, "Wait."),
        ("-c 8192 --spec-type draft-mtp --spec-draft-n-max 2", SHORTER, {}, "Wait."),
        ("-c 8192 --spec-type ngram-cache", SHORTER, {}, "Wait."),
        ("-c 8192", Wish("locked memory"), {"build": NEWEST}, "Wait."),
    ],
)
def test_where_no_fix_is_safe_there_is_a_sentence(flags, wish, machine, words):
    verdict = step(flags, wish, **machine)
    assert verdict.fix is None and words in verdict.next_step


def test_more_slots_and_more_context_are_one_change_that_gives_both():
    launches = Launches().start("-c 4096 -np 2").ask(900)
    for wishes in ((SLOTS, CONTEXT), (CONTEXT, SLOTS)):
        first, second = steps(launches, *wishes)
        assert first.fix == second.fix
        assert first.fix.set == {"--parallel": "8", "--ctx-size": "65536"}


def test_a_fix_says_when_it_holds_anothers_and_never_spends_what_another_frees():
    launches = Launches().start("-c 65536").ask(900)
    assert "includes another finding's fix" in steps(launches, Wish("more context", 70000), SLOTS)[1].next_step
    assert steps(launches, Wish("smaller cache"), Wish("more context", 70000))[1].fix is None
    assert steps(launches, Wish("less context"), SLOTS)[1].fix is None


def test_of_two_opposite_wishes_the_first_has_its_fix():
    launches = Launches().start("-c 8192 -cram 1024").ask(900)
    first, second = steps(launches, Wish("no prompt cache"), Wish("more prompt cache"))
    assert first.fix.set == {"--cache-ram": "0"} and second.fix is None


def test_a_full_card_is_mended_with_its_servers_own_flags():
    launches = Launches(free_vram=MIB).start("-c 65536 -ctk q4_0 -ctv q4_0")
    for _ in range(12):
        launches.ask(200, seconds=0.8)
    assert launches.found("vram_pressure")["fix"]["set"] == {"--ctx-size": "8192"}


def _cache_bytes(settings):
    widths = sum(CACHE_TYPE_BYTES[settings.get(f"--cache-type-{half}", "f16")] for half in "kv")
    return int(settings["--ctx-size"]) * TOKEN_BYTES * widths / 4


@pytest.mark.parametrize("seed", range(8))
def test_any_fixes_of_a_launch_are_safe_alone_and_together(seed):
    draw = random.Random(seed)
    planned = 0
    for _ in range(40):
        trained = draw.choice([8192, 32768, 131072])
        options = (["", "-np 1", "-np 2", "-np 6"], ["", "-kvu"], ["", "-fa off"], ["", "-ctk q8_0"], ["", "-ngl 99"])
        flags = " ".join([f"-c {draw.choice([2048, 6144, 24576])}", *map(draw.choice, options)])
        free = draw.randrange(100, 9000) * MIB
        launches = Launches(free_vram=free, trained=trained, build=draw.choice([BUILD_9222, NEWEST])).start(flags)
        launches.ask(draw.randrange(10, launches.context - 100))
        need = launches.context + draw.randrange(3000)
        wishes = [Wish("more context", need), Wish("more slots", draw.randrange(2, 12)), Wish("larger cache")]
        wishes = draw.sample([*wishes, Wish("smaller cache")], draw.randint(1, 4))
        fixes = {wish.remedy: one.fix for wish, one in zip(wishes, steps(launches, *wishes), strict=True) if one.fix}
        before = dict(parse_command(flags.split(), {}).settings)
        old_slots, old_context, _, _ = layout_of(before, trained)
        for fix in (*fixes.values(), merged(fixes.values())):
            after = dict(parse_command(edited(None, flags.split(), {}, fix).arguments, {}).settings)
            slots, context, _, _ = layout_of(after, trained)
            assert all(before.get(flag) != (value or "on") for flag, value in fix.set.items())
            assert slots >= old_slots and context >= old_context
            assert _cache_bytes(after) - _cache_bytes(before) <= max(0, free - (0 if "-ngl" in flags else GIB))
            assert "-fa off" not in flags or "--cache-type-v" not in after
            assert "more context" not in fixes or context > need
            assert "more slots" not in fixes or slots > old_slots
        planned += len(fixes)
    assert planned >= 20


def test_every_remedy_can_be_asked_of_any_engine_and_of_an_empty_launch():
    for engine in ("llama.cpp", "ollama", "vllm", "sglang", "koboldcpp"):
        launches = Launches().log("main: model loaded")
        launches.server.engine = engine
        verdicts = steps(launches, *(Wish(name, 3000) for name in REMEDIES))
        named = {flag for one in verdicts if one.fix for flag in (*one.fix.set, *one.fix.unset)}
        assert engine == "llama.cpp" or named <= {"--enable-prefix-caching"}


@pytest.mark.parametrize(
    ("capture", "build", "by_log"),
    [
        ("b5649-draft-mixed", 5649, Builds()),
        ("b7423-draft-mixed", 7423, Builds(6800, 9300)),
        ("b8646-draft-mixed", 8646, Builds(7423, 9300)),
        ("b9222-mtp-mixed", 9222, Builds(9100, 9300)),
        ("2026-12-mtp-mixed", 12500, Builds(9354)),
    ],
)
def test_a_real_builds_wording_narrows_it_and_never_rules_it_out(capture, build, by_log):
    run = new_run()
    for record in capture_records(capture, with_log=True):
        run.apply(record)
    with_routes = run.session.servers[0].launch.facts.builds or Builds()
    alone = run_of(capture_text(capture)).session.servers[0].launch.facts.builds or Builds()
    assert by_log.covers(alone) and alone.covers(with_routes) and with_routes.covers(Builds(build, build))
