"""How much the recipe may do, and the clock that holds it to that."""

import dataclasses
import math
import threading
import time
from collections.abc import Callable

from wildtab_jax.core import devices
from wildtab_jax.members.family import OutOfTimeError

# In seconds of one reference core. A larger table gets more, as the root of its rows.
_USUAL_WORK, _USUAL_ROWS, _MOST_GROWTH = 32.0, 40_000, 6
# A tiny table has little to teach, and only a large one repays fits that are longer than usual.
_WORK_PER_ROW, _LONGER_ROWS, _MOST_EFFORT = 0.02, 5000, 6
_USABLE = 0.75  # of the cores' time until a deadline


@dataclasses.dataclass(frozen=True)
class Budget:
    """Without a deadline, the work is settled beforehand and the result never varies.

    Attributes:
        work: In seconds of one reference core.
        most_effort: How much longer than usual a fit may be, if the work allows.
        deadline: By `time.monotonic`.
        show: Takes the share of the work that is done.
    """

    work: float
    most_effort: float = 1.0
    deadline: float = math.inf
    show: Callable[[float], None] = lambda share: None
    stop: threading.Event = dataclasses.field(default_factory=threading.Event)

    @classmethod
    def usual(cls, rows: int, share: float = 1.0) -> "Budget":
        growth = min(max(rows / _USUAL_ROWS, 1) ** 0.5, _MOST_GROWTH)
        return cls(min(share * _USUAL_WORK * growth, rows * _WORK_PER_ROW))

    @classmethod
    def until(cls, deadline: float, rows: int) -> "Budget":
        work = _USABLE * devices.cores() * max(deadline - time.monotonic(), 0)
        most_effort = min(max(rows / _LONGER_ROWS, 1), _MOST_EFFORT)
        return cls(min(work, rows * _WORK_PER_ROW), most_effort, deadline)

    def guard(self, share: float) -> Callable[[], None]:
        """A function that raises once this share of the time that is now left has passed."""
        now = time.monotonic()
        end = now + share * (self.deadline - now)

        def go_on() -> None:
            if self.stop.is_set() or time.monotonic() > end:
                raise OutOfTimeError

        return go_on
