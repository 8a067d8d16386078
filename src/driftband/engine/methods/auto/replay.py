"""The loop over events, and the order in which the parts issue and learn."""

import math

from driftband.engine.arrays import Array, Flags, Floats, Integers
from driftband.engine.compiled import jit, kernel
from driftband.engine.methods.auto import changes, effects, forecast, lump, quantiles, records, regimes, signals, status
from driftband.engine.methods.auto.online import CUT, FAST, HUGE, LONG, MEDIUM, SLOW, TINY, clip, gain, log_ratio
from driftband.engine.methods.auto.records import FILLED, Record
from driftband.engine.methods.auto.signals import FLOOR

_TICKET_BYTES = records.TICKET.itemsize


@kernel
def replay(
    events: Integers,
    start: int,
    rows: Array,
    inputs: tuple[Integers, Integers, Floats, Floats],
    tables: tuple[Array, ...],
    questions: tuple[Floats, Array],
    tickets: Array,
    bounds: Floats,
    warming: Flags,
    scratch: tuple[Array, Array],
) -> int:
    """Go through the events from `start`, and return the place of the first that is not done.

    Once it has issued a row that is warming up, it stops before settling any, so that Python can borrow for that row.
    """
    (labels, names, values, given), (asked, levels) = inputs, questions
    work, spare, limits, cold = scratch[0][0], scratch[1], levels[0], False
    for place in range(start, len(events)):
        issuing, i = events[place] >= 0, max(events[place], ~events[place])
        if cold and not issuing:
            return place
        row = rows[i]
        row.prediction, row.outcome = clip(row.prediction, HUGE), clip(row.outcome, HUGE)
        pool, feedback, series = tables[0][row.pool], tables[1][row.pool], tables[2][row.series]
        family, group = tables[3][row.family], tables[4][row.inputs]
        ticket = tickets[i, :_TICKET_BYTES].view(records.TICKET)[0]
        answers = tickets[i, _TICKET_BYTES:].view(records.ANSWER)
        effects.find(work, group, row, labels[i], names, values[i], not issuing)

        filled = ticket.stamp == FILLED and not issuing
        if issuing:
            ticket.learned, ticket.series_learned = pool.learned, series.learned
            ticket.stamp = FILLED if pool.learned >= FAST else 0
        else:
            _count(pool, series, row, ticket)
            if not filled:  # It was issued before the pool knew anything, as a seed's rows are, so it is forecast now.
                spare[0] = spare[1]
                ticket = spare[0]
        if not filled:
            _read(pool, family, series, group, row, ticket, work, issuing)

        if issuing:
            quantiles.issue(pool, feedback, series, row, ticket, answers, asked, given[i], limits, work.experts)
            for k in range(0 if ticket.stamp else len(asked)):
                answers[k].value = math.nan
            _bounds(pool, row, answers, levels, bounds[i], warming[i])
            cold = cold or warming[i, -1]
        else:
            trusted = _learn(pool, family, series, group, row, ticket, work)
            if filled and ticket.learned >= limits.needed:
                outcome = min(max(row.outcome, limits.minimum), limits.maximum)  # No widening could reach further.
                quantiles.judge(pool, feedback, ticket, answers, asked, outcome, trusted)
    return len(events)


@jit
def _read(
    pool: Record, family: Record, series: Record, group: Record, row: Record, ticket: Record, work: Record, fresh: bool
) -> None:
    """Write the row's distribution on its ticket."""
    back = family.time > series.time and not family.aside
    ticket.shift, size, ticket.lump_signals.labels = effects.read(pool, group, work)
    ticket.stretch, ticket.junior = math.exp(size), regimes.expects_junior(pool, series, row.prediction, back)
    ticket.regime = regimes.senior_of(series) ^ ticket.junior
    forecast.read(pool, family, series, row, ticket, fresh)
    lump.read(pool, series, row, ticket, back)
    quantiles.compare_with_textbook(series, row, ticket)


@jit
def _bounds(pool: Record, row: Record, answers: Array, levels: Array, bounds: Floats, warming: Flags) -> None:
    for k in range(len(levels)):
        level, lower, upper = levels[k], -math.inf, math.inf
        warming[k] = pool.learned < level.needed
        if not warming[k]:
            lower = answers[level.lower].value if level.lower >= 0 else lower
            upper = answers[level.upper].value if level.upper >= 0 else upper
        if level.contain:
            lower, upper = min(lower, row.prediction), max(upper, row.prediction)
        bounds[k, 0] = min(max(lower, level.minimum), level.maximum)
        bounds[k, 1] = min(max(upper, level.minimum), level.maximum)


@jit
def _count(pool: Record, series: Record, row: Record, ticket: Record) -> None:
    """Count an outcome, and note how late it came."""
    if ticket.stamp == FILLED:
        pool.fitted += 1
        late, own = max(pool.learned - ticket.learned, 0.0), max(series.learned - ticket.series_learned, 0.0)
        pool.delay += (late - pool.delay) * gain(pool.fitted, LONG + 2 * pool.delay)
        series.delay += (own - series.delay) * gain(series.learned + 1, MEDIUM + series.delay)
        series.lead += (ticket.lead - series.lead) * gain(min(series.count + 1, pool.fitted), SLOW + CUT * series.delay)
    pool.learned, series.learned = pool.learned + 1, series.learned + 1
    if series.last:
        pool.round += (pool.learned - series.last - pool.round) / MEDIUM
    pool.negative = quantiles.NEGATIVE_MEMORY if row.outcome < 0 else max(pool.negative - 1, 0.0)
    pool.largest = max(pool.largest, abs(row.outcome - row.prediction))
    pool.largest_prediction = max(pool.largest_prediction, abs(row.prediction))
    signals.keep_time(series, row.time)


@jit
def _learn(
    pool: Record, family: Record, series: Record, group: Record, row: Record, ticket: Record, work: Record
) -> bool:
    """Returns whether the row is *trusted*: one that its forecast should have allowed for, and not part of a fault."""
    exact, stuck = lump.follow(series, row, ticket)
    aside, trusted = stuck, False
    if not (exact or stuck):
        if row.outcome == 0:
            aside = regimes.is_burst(pool, ticket.stamp != 0 and ticket.lump < lump.SURPRISING, False)
            trusted = not aside
        else:
            aside, trusted = _learn_value(pool, family, series, row, ticket)
        if trusted and ticket.lump_fitted:
            lump.learn(pool, series, row, ticket)
        if pool.fits[ticket.junior].size.count > FAST and not ticket.junior and (work.count or pool.labelled):
            effects.learn(pool, group, work, row, ticket, not trusted)
    if not exact:
        status.note(pool, series, aside)
        if row.horizon >= 0:
            family.time, family.aside = series.time, aside
    series.last = pool.learned
    return trusted


@jit
def _learn_value(pool: Record, family: Record, series: Record, row: Record, ticket: Record) -> tuple[bool, bool]:
    """Learn from an outcome that is not the atom. Returns whether it is set aside, and whether it is trusted."""
    outcome = row.outcome
    if ticket.shift or ticket.stretch != 1:  # As it would have been without its labels and features.
        outcome = clip(ticket.centre + (outcome - ticket.centre - ticket.scale * ticket.shift) / ticket.stretch, HUGE)
    residual, error = outcome - row.prediction, outcome - ticket.centre
    changes.rescale(pool, series, series.regimes[regimes.senior_of(series)])
    gross, at = regimes.assign(pool, series, ticket, row, outcome), regimes.take(pool, series)
    regime, senior = series.regimes[at], series.regimes[regimes.senior_of(series)]
    aside, own = at != regimes.senior_of(series), regime.born == ticket.born and at == ticket.regime

    # A forecast from one regime says nothing about another, except that a lone outlier belongs to the senior's tails.
    trusted = own
    if not ticket.junior:
        burst = regimes.is_burst(pool, gross, regime.mass > 1.5 and not series.aside)
        trusted = (own or (gross and not series.aside)) and not burst
    if trusted and pool.fits[ticket.junior].size.count > FAST:
        forecast.learn(pool, series, row, ticket, outcome)
    if changes.outdates(pool, ticket):
        own = trusted = False
    if trusted and not ticket.junior:
        quantiles.learn_textbook(pool, series, ticket, residual, not own)

    if regime.count and not own:
        error = residual - signals.base_of(regime)
        if ticket.junior and not aside:  # Back from a fault. Its own forecast would have removed the usual share.
            error *= min(regime.slow / (regime.spread + TINY), 1.0)
    elif not regime.count:  # It was restarted with a size, or it is new, and the pool's guess at it may be far off.
        error = regime.spread or (residual if not own or abs(residual) < abs(error) else error)
    forecast.learn_sizes(pool, pool.fits[int(aside)], row, residual, error)
    signals.remember_seasons(pool, series, regime, senior, row, outcome, error)
    signals.remember(regime, series, row, outcome, error, aside)
    if row.horizon >= 0 and (not family.size or row.horizon <= family.horizon):
        family.horizon, family.size = row.horizon, log_ratio(regime.fast / (regime.slow + TINY) + FLOOR, 1 + FLOOR)
    return aside, trusted
