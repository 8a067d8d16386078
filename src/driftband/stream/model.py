"""What a stream has learned about one of its models, and how that model stands among the others."""

import numpy as np

from driftband.engine.alarms.watch import Watch
from driftband.engine.arrays import Array, Flags, Integers
from driftband.engine.calibrator import Calibrator
from driftband.engine.compiled import kernel
from driftband.engine.state import State
from driftband.model.fields import Kind
from driftband.model.settings import StreamSettings
from driftband.upgrade.state import Retired

_SHORTEST_ABSENCE = 500  # Predictions of other models, after which one that has settled none is out of use.
_BORROWED = -1
# The highest number of its predictions that has settled, and the mean of how far that is behind the stream's.
_LAG = np.dtype([("highest", "i8"), ("usual", "f8")])


class Model:
    def __init__(self, settings: StreamSettings, kind: Kind) -> None:
        self.state, self.retired = State(), Retired()
        self.calibrator = Calibrator(settings, kind, self.state)
        self.watch = Watch(settings, kind, self.state)
        # Two tables, because the calibrator and the alarms may run at once in two threads.
        self._learned = self.state.table("model.learned", np.int64)
        self._places = self.state.table("model.places", np.int64, (65,))  # The longest pause, and last its place.
        self._lag = self.state.table("model.lag", _LAG)

    @property
    def last_learned(self) -> int:
        """How many predictions the stream had learned from when this model last did. Not above 0 if it never has."""
        return int(self._learned.records[self._learned.slot(())])

    @last_learned.setter
    def last_learned(self, count: int) -> None:
        slot = self._learned.slot((), write=True)
        self._learned.records[slot] = count

    def has_learned(self) -> bool:
        """State of format 1 has no count, and only its scores can tell."""
        return self.last_learned > 0 or (not self.last_learned and bool(self.calibrator.method.describe()["scores"]))

    def is_new(self) -> bool:
        return not self.last_learned and not self.has_learned()

    def borrow(self, donor: "Model") -> None:
        self.calibrator.borrow(donor.calibrator)
        self.last_learned = _BORROWED

    @property
    def last_place(self) -> int:
        """Where its latest prediction stands among all that the stream's alarms have seen, counting from 1."""
        return int(self._places.records[self._places.slot(())][-1])

    def is_out_of_use(self, place: int) -> bool:
        longest = int(self._places.records[self._places.slot(())][0])
        return self.last_place > 0 and place - self.last_place > max(_SHORTEST_ABSENCE, 3 * longest)

    def note_places(self, places: Integers) -> None:
        """Note where its next predictions stand."""
        slot = self._places.slot((), write=True)
        record = self._places.records[slot]
        record[0] = np.diff(np.append(record[-1] or places[0], places)).max(initial=record[0])
        record[-1] = places[-1]

    @property
    def highest(self) -> int:
        return int(self._lag.records["highest"][self._lag.slot(())])

    def is_current(self, numbers: Integers, highest: Integers) -> Flags:
        """Which of its next settled predictions came while it kept up with the `highest` numbers of the stream.

        The last outcomes of a model that has been replaced are its slowest ones, and would pass for a bias.
        """
        self._lag.slot((), write=True)
        _keep_up(self._lag.records, numbers, highest, current := np.empty(len(numbers), bool))
        return current


@kernel
def _keep_up(lags: Array, numbers: Integers, highest: Integers, current: Flags) -> None:
    lag = lags[1]
    for row in range(len(numbers)):
        lag.highest = max(lag.highest, numbers[row])
        behind = highest[row] - lag.highest
        current[row] = behind <= 50 + 3 * lag.usual
        lag.usual += (behind - lag.usual) / 1000
