"""The functions that were released on the JSON's dicts still take and give those."""

import io

import pytest
from llmtop.reports.compare_tables import comparison_blocks

from llmtop.commands.report import print_report
from llmtop.reports import compare, summary, tables
from llmtop.reports.document import write_text
from llmtop.simulation import Conditions
from tests.support.hosts import Rig, crowded_out
from tests.support.logs import log_of, new_run, run_of
from tests.support.recordings import scenario, simulated_records


def text_of(blocks):
    out = io.StringIO()
    write_text(blocks, out)
    return out.getvalue()


@pytest.fixture(scope="module")
def capped():
    run = new_run()
    for record in simulated_records(scenario(lambda _: Conditions(speed=0.6, limit_w=230)), 60):
        run.apply(record)
    run.finish()
    return run


def test_the_parts_of_a_report_are_those_of_the_whole(capped):
    report = summary.summarise(capped)
    (server,) = summary.reported_servers(capped.session)
    data = summary.server_data(capped.session, server, 0)
    assert [data] == report["servers"]
    assert list(map(summary.gpu_data, capped.session.gpus.values())) == summary.gpus_used(data, report["gpus"])
    assert summary.request_row(summary.listed_requests(server)[0])["decode_tps"] == data["requests"][0]["decode_tps"]
    assert tables.rig_rows(data, report["gpus"])["Power limit"] == "230 W"
    assert "warning: power_capped" in text_of(tables.finding_blocks(report["findings"], {}))


def test_a_report_is_printed_from_its_dicts(capped, capsys):
    report = summary.summarise(capped)
    print_report(report, "text")
    assert capsys.readouterr().out == text_of(tables.report_blocks(report, public=False))


def test_sides_hold_dicts_and_are_compared():
    runs = [run_of(log_of(*[{"seconds": seconds}] * 6)) for seconds in (2.0, 4.0)]
    first, second = (compare.side_of(index, "run", run, 0, []) for index, run in enumerate(runs))
    assert first.drafts and first.server["totals"] == first.summary["servers"][0]["totals"]
    by_hand = compare.Side("B", "run", second.pool, second.summary["servers"][0], second.summary)
    comparison = compare.compare([first, by_hand])
    assert {key: comparison["overall"][key]["values"][0] for key in compare.FIGURES} == {
        key: getattr(first.pool, name).value for key, name in compare.FIGURES.items()
    }
    assert compare.below(comparison, 95) == ["B decodes at 50.0% of A's rate, below 95%"]
    assert "B is 50% slower" in text_of(comparison_blocks(comparison))


def test_a_side_is_also_made_where_a_disturbed_launch_is_left_out():
    rig = Rig().launch().serve(12, 40, **crowded_out(0.6)).launch().serve(12, 100)
    side = compare.side_of(0, "run", rig.run(), 0, [])
    assert side.server["launches"] == [1]
    assert side.server["name"] == side.summary["servers"][0]["name"]


def test_the_timeline_still_gives_its_rates():
    (server,) = run_of(log_of({"tokens": 200, "seconds": 4.0})).session.servers
    assert server.flow.last_finished().per_stream == server.flow.recent.rates().per_stream == pytest.approx(50)
