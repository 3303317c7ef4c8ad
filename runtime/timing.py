"""A stopwatch whose laps are named after the pipeline's stages."""

from time import perf_counter
from typing import Literal, get_args

Stage = Literal["decode", "preprocess", "backbone", "encoder", "decoder step", "search"]
STAGES: tuple[Stage, ...] = get_args(Stage)


class StageTimer:
    """Charges every moment since it was made to one stage, so the stages sum to the total."""

    def __init__(self) -> None:
        self.started = perf_counter()
        self.laps: list[tuple[Stage, float]] = []  # the stage, and the clock when it ended

    def lap(self, stage: Stage) -> None:
        """Charge the time since the previous lap to `stage`."""
        self.laps.append((stage, perf_counter()))

    def milliseconds(self) -> dict[Stage, float]:
        """Return the time spent in each stage."""
        totals = dict.fromkeys(STAGES, 0.0)
        previous = self.started
        for stage, ended in self.laps:
            totals[stage] += (ended - previous) * 1000
            previous = ended
        return totals
