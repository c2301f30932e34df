"""A run of NULs in a log, which a process leaves when it writes on in a file that was truncated under it.

After a trim, that is the server, and its lines go on past the hole. After a restart with `>`, it is the old process on
its way out, and the new one writes into the hole.
"""

from dataclasses import dataclass

# Longer than any run of NULs in UTF-16 text.
HOLE = b"\0" * 8
_LOOKS_BEFORE_PASSING = 2


@dataclass(slots=True)
class Hole:
    start: int
    # The bytes before it.
    fingerprint: bytes
    # The file's size at the last look.
    file_size: int
    is_being_filled: bool = False
    _looks: int = 0

    def should_pass(self, file_size: int) -> bool:
        """Takes a look that found nothing new before the hole, and returns whether the writer is beyond it."""
        has_grown = file_size > self.file_size
        self.file_size = file_size
        self._looks += 1
        return has_grown or (not self.is_being_filled and self._looks >= _LOOKS_BEFORE_PASSING)
