"""Which of a card's Xid errors is told, and how gravely."""

import pytest

from llmtop.reports.report import summarise
from tests.model.test_gpu_rules import run_on


@pytest.mark.parametrize(
    ("codes", "told", "severity"),
    [
        ((8,), 8, "warning"),
        ((43,), 43, "info"),
        ((43, 13), 13, "warning"),
        ((109,), 109, "critical"),
        ((143,), 143, "critical"),
        ((154, 158), 158, "critical"),
        ((154, 31), 31, "warning"),
        ((45, 154), 154, "warning"),
    ],
)
def test_the_gravest_cause_is_told(codes, told, severity):
    (finding,) = summarise(run_on(lambda second: [{"xid": codes}]))["findings"]
    assert (finding["evidence"]["xid"], finding["severity"]) == (told, severity)
    assert "an error in the card or its driver" not in finding["message"]
