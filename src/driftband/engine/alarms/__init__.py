"""The alarms that need no clock. `track` has their one test, and `watch` and `overdue` say what it is run on."""
