"""What a report must look like in a pager of 80 columns and 24 lines."""

from rich.cells import cell_len


def assert_fits_a_page(text):
    assert [line for line in text.splitlines() if cell_len(line) > 80] == []


def first_screenful(text):
    # A pager keeps the last line for its prompt.
    return "\n".join(text.splitlines()[:23])
