"""`split`: split conformal prediction, frozen after `window` scores (Papadopoulos et al. 2002; Lei et al. 2018).

If those scores and the next are exchangeable, mean coverage is k / (n + 1), where k = ceil((n + 1) x level), and
coverage given one calibration set follows Beta(k, n + 1 - k). It never adapts, so any drift shows in its coverage.
"""

import numpy as np

from driftband.engine.arrays import Flags, Floats, Integers
from driftband.engine.compiled import kernel
from driftband.engine.methods.rolling import Rolling
from driftband.engine.windows import COUNT


class Split(Rolling):
    def used_events(self, events: Integers, slots: Integers) -> Integers:
        flags = np.empty(len(events), np.bool_)
        _before_freezing(events, slots, self.table.records, self.settings.window, flags)
        return events[flags]


@kernel
def _before_freezing(events: Integers, slots: Integers, records: Floats, window: int, flags: Flags) -> None:
    """Flags every issue, and the outcomes that find their window not yet full."""
    for place, event in enumerate(events):
        flags[place] = event >= 0 or records[slots[~event], 0, COUNT] < window
        if event < 0:
            records[slots[~event], 0, COUNT] += 1
    for event in events:
        if event < 0:
            records[slots[~event], 0, COUNT] -= 1


METHOD = Split
