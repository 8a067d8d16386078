"""The alarms that need no clock: `coverage`, `drift` and `group`."""
