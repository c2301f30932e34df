import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from PIL import Image

from llmtop import plots
from llmtop import records as rec
from llmtop.comparison.llama_bench import BenchComparison
from llmtop.comparison.result import Comparison
from llmtop.figures.json_form import from_json
from llmtop.figures.timeline import Sample, Samples, aggregate_rate
from llmtop.model.speed.decode_pace import Pace
from llmtop.plots import bench_plot, canvas, comparison_plot, history_plot, report_plot
from llmtop.reports.history import StoredLaunch
from llmtop.reports.report import report_of
from tests.support.logs import log_of, run_of
from tests.support.recordings import scenario, simulated_records, write_recording
from tests.support.tools import llmtop


def texts_of(path):
    return [
        text for element in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text") if (text := element.text)
    ]


def in_python(code, *arguments):
    command = [sys.executable, "-c", f"import sys; from llmtop.cli import main; {code}", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=60)


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "private-name.log"
    path.write_text(log_of({}, {"tokens": 400}))
    return path


def test_a_png_is_drawn_and_the_report_is_as_without(log, tmp_path):
    done = llmtop("report", log, "--plot", tmp_path / "run.PNG")
    assert (done.returncode, done.stderr, done.stdout) == (0, "", llmtop("report", log).stdout)
    with Image.open(tmp_path / "run.PNG") as picture:
        assert (picture.format, picture.width) == ("PNG", 1500)


def test_a_recording_shows_its_gpu_its_ceiling_and_its_marks_as_plain_text(tmp_path, monkeypatch):
    records = list(simulated_records(scenario(prompts=(300, 9000)), 40))
    middle = len(records) // 2
    records.insert(middle, rec.Mark(records[middle].time, "$\\x{$ <b>模型"))
    (tmp_path / "matplotlibrc").write_text("text.usetex: True\n")
    monkeypatch.setenv("MATPLOTLIBRC", str(tmp_path))
    done = llmtop("report", write_recording(tmp_path / "run.jsonl.gz", records), "--plot", tmp_path / "run.svg")
    assert (done.returncode, done.stderr) == (0, "")
    texts = [text.strip() for text in texts_of(tmp_path / "run.svg")]
    assert {"$\\x{$ <b>模型", "GPU power, W", "acceptance", "~ceiling, from memory bandwidth"} <= set(texts)


def test_outside_text_loses_its_control_characters_and_its_excess():
    assert canvas.plain("a\x1b\nb" + "c" * 100, 6) == "a  bc…"


def test_a_plot_names_no_file(log, tmp_path):
    llmtop("report", log, "--plot", tmp_path / "run.svg")
    assert "private-name" not in (tmp_path / "run.svg").read_text()


def test_each_dot_is_a_request_of_the_report():
    run = run_of(log_of({}, {"tokens": 400}))
    report = report_of(run)
    rate = next(axes for axes in report_plot.draw(run, report).axes if axes.get_ylabel() == "tok/s per stream")
    expected = [request.decode_tps for request in report.servers[0].requests]
    assert list(rate.collections[1].get_offsets()[:, 1]) == pytest.approx(expected)


def test_a_log_with_no_times_is_drawn_by_request():
    run = run_of("".join(line.split(" I ", 1)[-1] + "\n" for line in log_of({}, {}, {}).splitlines()))
    axes = report_plot.draw(run, report_of(run)).axes
    assert list(axes[0].collections[1].get_offsets()[:, 0]) == [1, 2, 3]
    assert "completed request (the log has no times)" in [one.get_xlabel() for one in axes]


def test_the_aggregate_rate_adds_streams_and_leaves_gaps():
    paces = [Pace(0, 2, 20, 2), Pace(1, 2, 30, 1), Pace(4, 6, 10, 2)]
    samples = Samples([Sample(pace.start, pace.end, 0, 0, pace) for pace in paces], True, True, whole_until=5)
    assert aggregate_rate(samples, 0, 6, count=6) == [10, 40, None, None, 5, None]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("run.pdf", "must end in .png or .svg"), ("gone/run.png", "No such file"), ("d.png", "plain file")],
)
def test_a_bad_file_is_refused_before_the_watch(log, tmp_path, name, cause):
    (tmp_path / "d.png").mkdir()
    done = llmtop("report", log, "--duration", 600, "--plot", tmp_path / name)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr


def test_a_source_is_not_overwritten_through_a_link(log, tmp_path):
    before = log.read_bytes()
    (tmp_path / "run.png").symlink_to(log)
    assert "is a source" in llmtop("report", log, "--plot", tmp_path / "run.png").stderr
    assert log.read_bytes() == before


def test_without_matplotlib_one_line_says_how_to_install_it(log, tmp_path):
    code = "sys.modules['matplotlib'] = None; sys.exit(main())"
    done = in_python(code, "report", log, "--duration", 600, "--plot", tmp_path / "run.png")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert "pip install '.[plots]'" in done.stderr
    assert not (tmp_path / "run.png").exists()


def test_matplotlib_is_loaded_only_for_a_plot_and_pyplot_never(log, tmp_path):
    code = "main(); print('matplotlib' in sys.modules, 'matplotlib.pyplot' in sys.modules)"
    assert in_python(code, "report", log).stdout.endswith("False False\n")
    assert in_python(code, "report", log, "--plot", tmp_path / "run.png").stdout.endswith("True False\n")


def test_a_comparison_shows_its_winner_and_its_intervals_and_no_file(tmp_path):
    paths = [tmp_path / "private-a.log", tmp_path / "private-b.log"]
    for path, tokens in zip(paths, (200, 300), strict=True):
        path.write_text(log_of(*({"tokens": tokens + index % 3} for index in range(12))))
    done = llmtop("compare", *paths, "--format", "json", "--plot", tmp_path / "c.svg")
    assert any(text.endswith("B is fastest") for text in texts_of(tmp_path / "c.svg"))
    assert "private" not in (tmp_path / "c.svg").read_text()
    comparison = json.loads(done.stdout)
    (axes,) = comparison_plot.draw(from_json(Comparison, comparison)).axes
    whiskers = [x for lines in axes.collections for x, _ in lines.get_segments()[0]]
    assert whiskers == pytest.approx([run["rate"][end] for run in comparison["runs"] for end in ("low", "high")])


def history_launch(day, rate, model="tiny", build="9222", **settings):
    flags = {f"--{name}": value for name, value in settings.items()}
    listed_at = f"2026-12-{day:02}T10:00:00.000+00:00"
    launch = {
        "model": model,
        "build": build,
        "listed_at": listed_at,
        "settings": flags,
        "overall": {"decode_tps": rate},
    }
    return from_json(StoredLaunch, launch)


def test_the_history_has_a_panel_for_each_model_and_joins_only_like_launches():
    launches = [
        history_launch(1, 50, threads="2"),
        history_launch(2, 90, "other"),
        history_launch(3, None, threads="2"),
        history_launch(4, 30, threads="1"),
        history_launch(5, 52, threads="2"),
    ]
    tiny, other = history_plot.draw(launches).axes
    assert (tiny.get_title(), other.get_title()) == ("tiny", "other")
    assert [list(line.get_ydata()) for line in tiny.lines if line.get_marker() == "o"] == [[50, 52], [30]]
    assert [text.get_text() for text in tiny.get_legend().get_texts()] == ["--threads 2", "--threads 1"]


def test_an_empty_history_says_so(tmp_path):
    plots.draw_history(str(tmp_path / "h.svg"), [])
    assert "No launch has a decode rate." in texts_of(tmp_path / "h.svg")


def test_bench_rows_stand_before_and_after_on_an_axis_for_each_kind():
    gain = {"gain": 1.2, "low": 1.1, "high": 1.3, "within_noise": False}
    rows = [
        {"test": "pp512 × 4 (tg128)", "label": "", "values": [1000, 1200], "gains": [None, gain]},
        {"test": "tg128", "label": "", "values": [50, None], "gains": [None, None]},
    ]
    comparison = from_json(BenchComparison, {"runs": [{"label": "A"}, {"label": "B"}], "bench": {"rows": rows}})
    prompt, reply = bench_plot.draw_comparison(comparison).axes
    assert [bar.get_width() for bar in prompt.patches] == [1000, 1200]
    assert "+20%" in prompt.texts[1].get_text()
    assert reply.texts[1].get_text().split() == ["B", "–"]
