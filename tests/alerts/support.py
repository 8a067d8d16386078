"""Ways to raise alarms."""

from driftband.engine.alarms.signals import Change

GIVEN = '[worker]\nsettle_every = "50ms"\n[defaults]\nmethod = "given"\n'


def announce(service, firing, subject="level 0.9", *, stream="s", alarm="coverage", at=None, notify=True):
    """Start or end an alert, as the engine would."""
    change = Change(0, alarm, subject, firing, f"Coverage is {'41%' if firing else 'back at 91%'}.", {"settled": 30})
    service.writer.run(stream, lambda open: open.announce(change, at or open.now, notify=notify), create=True)
