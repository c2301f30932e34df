import subprocess

import pytest

from llmtop.sources.logs.last_lines import LastLines


@pytest.mark.parametrize(("emptied_at_looks", "may_be_unread"), [((True, True), True), ((False, True), False)])
def test_a_log_is_whole_only_if_it_was_read_between_its_writers_end_and_being_emptied(emptied_at_looks, may_be_unread):
    writer = subprocess.Popen(["true"])
    writer.wait()
    last_lines = LastLines(lambda: writer.pid, lambda: False)
    for was_emptied in emptied_at_looks:
        last_lines.before_look()
        last_lines.after_look(has_grown=True, was_emptied=was_emptied, was_overwritten=False)
    assert last_lines.may_be_unread == may_be_unread
