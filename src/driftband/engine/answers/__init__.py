"""What is issued beyond a method's own intervals. docs/answers.md explains each, and gives its guarantee.

- `stage` reads quantiles from `auto`'s distribution, and rounds to whole numbers.
- `joint` stretches three quantiles of each step into a band for a whole run, whose steps `open_runs` gathers.
- `quantile_tally` counts how the quantiles did.
"""
