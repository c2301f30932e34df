"""A request's steps, where the server counted draft tokens that it accepted past the reply's end."""

import pytest

from llmtop.model.speed.decode_pace import counted_steps
from tests.support.logs import log_of, run_of

LIMIT = "0.00.100.000 I common_speculative_init: - n_max=8, n_min=0, p_min=0.00\n"


def server_of(*, mean_length=None, opening="", **request):
    log = log_of(request)
    if mean_length:
        log = log.replace(" generated)", f" generated), mean len = {mean_length:5.2f}")
    return run_of(opening + log).session.servers[0]


@pytest.mark.parametrize(
    ("tokens", "accepted", "mean_length", "opening", "steps"),
    [
        # Seven drafts of eight, after the prefill's pass.
        (57, 54, 8.71, "", 8),
        (57, 54, None, LIMIT, None),
        # Ten more steps had no draft.
        (72, 54, 8.71, "", 18),
        (72, 54, None, LIMIT, 18),
        (2, 8, 9.0, "", 2),
        (9, 8, None, "", None),
        # This mean length would need more drafts than there are tokens.
        (57, 54, 1.5, "", None),
    ],
)
def test_steps(tokens, accepted, mean_length, opening, steps):
    server = server_of(tokens=tokens, accepted=accepted, drafted=56, mean_length=mean_length, opening=opening)
    [request] = server.requests
    assert (request.steps, request.pace.steps, server.log_totals.steps) == (steps, steps, steps or 0)


@pytest.mark.parametrize(("mean_length", "draft_length"), [(2.0, 2), (5.0, None)])
def test_a_drafter_that_skips_steps_is_given_no_draft_length(mean_length, draft_length):
    server = server_of(tokens=201, accepted=100, drafted=200, mean_length=mean_length)
    assert server.launch.draft_length == draft_length


@pytest.mark.parametrize(("tokens", "drafts", "steps"), [(57, 7, 7), (72, 7, 18), (50, None, None), (5, 7, None)])
def test_steps_from_counters(tokens, drafts, steps):
    assert counted_steps(tokens, 54, drafts) == steps
