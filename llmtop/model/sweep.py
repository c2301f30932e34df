"""What a benchmark planned, and what came of it so far."""

from dataclasses import dataclass, field

from llmtop.records import Ending, Sweep, SweepEnd, Trial


@dataclass
class SweepLog:
    plan: Sweep
    trials: list[Trial] = field(default_factory=list)
    # None while it runs, and for good if llmtop was killed.
    ending: Ending | None = None

    def take(self, record: Trial | SweepEnd) -> None:
        if isinstance(record, SweepEnd):
            self.ending = record.ending
        elif record.setup < len(self.plan.setups):
            self.trials.append(record)
