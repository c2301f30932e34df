from llmtop.recording import Recorder, Recording
from llmtop.records import LogEntries
from llmtop_parsers.log import LogParser
from tests.support.logs import summary_of

LINES = [
    "Load Text Model OK: True",
    "Processing Prompt [BATCH] (1400 / 1400 tokens)",
    "Generating (90 / 400 tokens)",
    "[20:11:05] CtxLimit:1490/16384, Init:0.02s, Processed:1400 in 1.00s (1400.00T/s), "
    "Generated:90/400 in 2.00s (45.00T/s), Total:3.00s",
    "[20:11:40] CtxLimit:1730/16384, Init:0.02s, Processed:60 in 0.10s (600.00T/s), "
    "Generated:180/400 in 4.00s (45.00T/s), Total:4.10s",
]


def server_of(lines):
    (server,) = summary_of("\n".join(lines))["servers"]
    return server


def totals_of(lines):
    totals = server_of(lines)["totals"]
    return totals["completed"], totals["generated_tokens"], totals["prompt_tokens_processed"]


def test_each_line_is_a_request():
    assert totals_of(LINES) == (2, 270, 1460)
    assert server_of(LINES)["engine"] == "koboldcpp"
    assert server_of(LINES)["totals"]["prompt_tokens_cached"] == 1490


def test_a_line_printed_twice_counts_once_and_a_like_request_counts_again():
    assert totals_of([line for line in LINES for _ in range(2)]) == (2, 270, 1460)
    assert totals_of([*LINES, LINES[-1].replace("20:11:40", "20:11:50")]) == (3, 450, 1520)


def test_the_older_line_gives_the_reply_alone():
    line = "[18:44:54] CtxLimit:900/4096, Amt:50/64, Init:0.2s, Process:1.00s (850.00T/s), Generate:5.00s (10.00T/s)"
    assert totals_of([line, line.replace(":54]", ":59]")])[:2] == (2, 100)


def test_it_survives_a_recording(tmp_path):
    record = LogEntries(0, "log", tuple(LogParser().feed(LINES)))
    recorder = Recorder(tmp_path / "run.gz", overwrite=False)
    recorder.keep(record)
    recorder.close()
    assert len(record.entries) > 6
    assert list(Recording(tmp_path / "run.gz").records()) == [record]
