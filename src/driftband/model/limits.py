"""Stated limits, set above real use. docs/api.md lists them."""

BODY_BYTES = 32 * 2**20
BATCH_ROWS = 50_000
DEPTH = 6  # Of JSON's nesting, which no valid body passes. What lies deeper is cut off, and its type refuses it.
TEXT_BYTES = 512  # An id and a series share one PostgreSQL index entry, which stops at 2,704 bytes.
LABELS = 64  # Distinct names in a stream, like the next two.
FEATURES = 256
CLASSES = 1_000
BATCH_CELLS = 5_000_000  # Rows times distinct label, feature and class names: what a batch takes as columns.
HORIZON = 1_000_000
LEVELS = 20
QUANTILES = 99  # Those that a stream issues, and the names of those that its model sends.
TOTALS = 10
RUN_STEPS = 1_000  # Horizons in a total or a joint band.
WINDOW = 1_000_000
STREAMS = 10_000
SERIES = 500_000  # In a stream, like the next two.
MODELS = 1_000
GROUPS = 10_000  # Combinations of horizon and `group_by` values.
BANDS = 1_000  # Combinations of series, horizon and model in a stream whose bands are exported as gauges.
