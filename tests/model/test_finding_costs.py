"""A finding's cost is a part of its launch's time account, and the screen and the report have the same findings."""

import pickle
from dataclasses import replace

import pytest

from llmtop.findings.settings import Settings
from llmtop.findings.tracker import Tracker
from llmtop.reports.report import summarise
from llmtop.simulation import Conditions, Job, Scenario
from llmtop.snapshot.build import view_of
from tests.support.corpus import EVERY_RUN
from tests.support.finding_costs import check_costs
from tests.support.logs import new_run
from tests.support.recordings import scenario, simulated_records

_KEYS = ("subject", "kind", "launch", "severity", "message", "next_step", "evidence", "cost_s", "times", "open")


def as_reported(finding, view):
    launch = None if finding.launch is None else [one.number for one in view.launches].index(finding.launch)
    worst = finding.worst
    told = (worst.severity, worst.message, worst.next_step, worst.evidence)
    return (finding.subject, worst.kind, launch, *told, finding.cost_s, finding.times, finding.is_open)


def check_screen_against_report(run, report):
    for server in run.session.servers:
        view = view_of(run, server)
        subjects = {server.name, *(f"GPU {gpu.sample.index}" for gpu in view.gpus)}
        reported = [tuple(one[key] for key in _KEYS) for one in report["findings"] if one["subject"] in subjects]
        assert sorted((as_reported(one, view) for one in view.findings), key=str) == sorted(reported, key=str)


def simulated(scenario, seconds):
    run = new_run()
    for record in simulated_records(scenario, seconds):
        run.apply(record)
    run.finish()
    return run


@pytest.mark.parametrize("make_run", EVERY_RUN)
def test_findings_agree_with_the_time_account_and_the_screen_and_leave_the_model_alone(make_run):
    run = make_run()
    report = summarise(run)
    check_costs(report)
    check_screen_against_report(run, report)
    before = pickle.dumps(run.session.servers)
    tracker = Tracker(Settings())
    tracker.judge_all(run.session, is_final=True)
    tracker.findings()
    assert pickle.dumps(run.session.servers) == before


@pytest.mark.parametrize("lifted_at", [90, 1000])
def test_what_a_cap_cost_is_on_the_screen_too(lifted_at):
    capped = Conditions(speed=0.6, limit_w=230)
    run = simulated(scenario(lambda time: capped if 40 < time < lifted_at else Conditions()), 150)
    report = summarise(run)
    (found,) = [one for one in view_of(run, run.session.servers[0]).findings if one.worst.kind == "power_capped"]
    assert found.cost_s > 10 and "as fast as at 350 W" in found.shown.message
    assert found.is_open == (found.shown.command is not None) == (lifted_at > 150)
    check_costs(report)
    check_screen_against_report(run, report)


@pytest.mark.parametrize("logged", [True, False])
def test_the_pauses_of_a_slow_chat_are_no_part_of_its_cost(logged):
    def job(rng, time):
        return Job(300, 400, 0.8) if time < 60 else Job(300, 50, 0.8, pause=12.0)

    chat = Scenario(job, lambda time: Conditions(speed=1.0 if time < 60 else 0.3), gpus=0)
    run = simulated(replace(chat, logged=logged), 300)
    report = summarise(run)
    (found,) = [one for one in report["findings"] if one["kind"] == "step_rate_drop"]
    slowed_s = report["servers"][0]["time"]["decode_s"] - 55
    assert 0.2 * slowed_s < found["cost_s"] < 0.7 * slowed_s
