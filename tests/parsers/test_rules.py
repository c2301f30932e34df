import pytest

from llmtop_parsers import events as ev
from llmtop_parsers.engines.llama_cpp.log import SLOT_RULES
from llmtop_parsers.messages import RULES, parse_message

SLOT = "slot print_timing: id  3 | task 41 | "


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.sample[:40])
def test_each_sample_is_read_by_its_own_rule_and_survives_being_recorded(rule):
    prefix, ids = (SLOT, (3, 41)) if rule in SLOT_RULES else ("", ())
    expected = rule.build(*ids, *rule.compile().match(rule.sample).groups())
    event, kept = parse_message(prefix + rule.sample)
    assert (type(event), event) == (type(expected), expected)
    assert parse_message(kept) == (event, kept)


@pytest.mark.parametrize(
    ("text", "event"),
    [
        (
            "eval time = 2000.00 ms / 101 tokens (20.0 ms per token, 50.00 tokens per second)",
            ev.DecodeTiming(3, 41, 2, 101, 50),
        ),
        (
            "eval time = 2000,00 ms / 101 tokens (20,0 ms per token, 50,00 tokens per second)",
            ev.DecodeTiming(3, 41, 2, 101, 50),
        ),
        (
            "eval time = 0.00 ms / 1 tokens (0.00 ms per token, 1000000.00 tokens per second)",
            ev.DecodeTiming(3, 41, 0, 1, None),
        ),
        ("draft acceptance rate = 0.5 ( 4 accepted / 8 generated)", ev.Acceptance(3, 41, 4, 8)),
        (
            "draft acceptance = 0.5 (4 accepted / 8 generated), mean acceptance length = 2.00, "
            "acceptance rate per position = (0.750, 0.250)",
            ev.Acceptance(3, 41, 4, 8, (0.75, 0.25), 2.0),
        ),
        ("draft acceptance = 0,5 (4 accepted / 8 generated), mean len =  2,33", ev.Acceptance(3, 41, 4, 8, (), 2.33)),
    ],
)
def test_values(text, event):
    assert parse_message(SLOT + text)[0] == event


def test_an_error_is_cut_before_it_can_quote_a_reply():
    event, kept = parse_message("srv send_error: task id = 9, error: Failed to parse input at pos 4: my SECRET reply")
    assert event.reason == "Failed to parse input at pos 4" and "SECRET" not in kept


def test_a_number_of_five_thousand_digits_is_no_figure():
    assert parse_message(f"{SLOT}eval time = 10.00 ms / {'9' * 5000} tokens") is None
