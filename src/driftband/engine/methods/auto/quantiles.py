"""Reads quantiles from a row's distribution: the experts' weighted mean, the lump, and each level's own feedback."""

import math

from driftband.engine.arrays import Array, Floats
from driftband.engine.compiled import jit
from driftband.engine.methods.auto import online
from driftband.engine.methods.auto.online import CUT, HUGE, LONGEST, MEDIUM, TINY, clip, log_ratio
from driftband.engine.methods.auto.records import BY_SERIES, EDGES, EXPERTS, FITTED, GIVEN, POOLED, Record

GAIN, GAIN_DELAY = 0.0004, 30.0  # Of the feedback, and the outcomes in flight that halve it.
SATURATION = 0.042  # From this sum of its steps, the widening grows as its fifth power.
TEXTBOOK_ODDS, GIVEN_ODDS = 2.5, 3.0  # Against the fitted expert, before there is evidence.
NEAR = 0.12  # The textbook's odds fall by a factor of e for each such distance from the regressions.
AGREEMENT = 0.7  # Rows where the regressions and the textbook differ by less are judged apart from the others.
YOUNG_SERIES, YOUNG_POOL, YOUNG_ROWS = 0.4, 0.4, 15.0  # Few errors understate the next, as in Student's law.
BEYOND_LARGEST = 1.35  # Times the largest residual so far, unless the row gives a reason for more.
FIRST_OUTCOMES = 4.0  # Of the widening while a pool has had few rounds of feedback.
NEGATIVE_MEMORY = 1000.0  # Outcomes without a negative one, after which quantiles stop at zero again.


@jit
def compare_with_textbook(series: Record, row: Record, ticket: Record) -> None:
    """Note the textbook's scale. The further the regressions have moved from it, the more it has to prove."""
    ticket.plain = series.plain + (ticket.scale - series.plain) / (1 + series.plain_count) + TINY
    distance = abs(math.log(ticket.scale / ticket.plain)) + abs(ticket.centre - row.prediction) / (2 * ticket.plain)
    ticket.textbook = TEXTBOOK_ODDS * math.exp(-min(distance, CUT) / NEAR)
    # Its record in steady times says nothing of it after a change, so the experts are judged apart in four contexts.
    stale = abs(log_ratio(series.regimes[ticket.regime].medium + TINY, ticket.plain)) > AGREEMENT
    ticket.context = 3 if ticket.junior else 0 if distance < AGREEMENT else 1 + stale


@jit
def _blend(
    pool: Record,
    series: Record,
    row: Record,
    ticket: Record,
    rivals: Array,
    share: float,
    given: float,
    experts: Floats,
) -> float:
    """The quantile of an outcome that is not the atom, and each expert's own, in scales from the centre."""
    fit = pool.fits[ticket.junior]
    shape = online.quantile(fit.shape, fit.shape, 0.0, share)
    experts[FITTED] = shape * ticket.arms[int(shape > 0)]
    origin, plain = (row.prediction - ticket.centre) / ticket.scale, ticket.plain / ticket.scale
    experts[POOLED] = clip(origin + plain * online.quantile(pool.plain, pool.plain, 0.0, share), 1e12)
    experts[BY_SERIES] = clip(origin + plain * online.quantile(series.histogram, pool.plain, MEDIUM, share), 1e12)
    if not math.isnan(given):
        experts[GIVEN] = clip(_standardised(ticket, given), 1e12)
    elif ticket.own_scale:
        experts[GIVEN] = ticket.own_centre + ticket.own_scale * online.quantile(fit.own, fit.own, 0.0, share)
    else:
        experts[GIVEN] = experts[FITTED]
    total, weights = experts[FITTED], 1.0
    for k in range(POOLED, EXPERTS):
        if experts[k] != experts[FITTED]:
            weight = rivals[k].odds * (GIVEN_ODDS if k == GIVEN and not ticket.junior else ticket.textbook)
            if k == GIVEN and math.isnan(given):  # The model's band says little until its histogram has filled.
                weight *= max(1 - MEDIUM / fit.own.mass[EDGES - 1], 0.0) ** CUT
            total, weights = total + weight * experts[k], weights + weight
    return float(total / weights)


@jit
def _standardised(ticket: Record, value: float) -> float:
    return clip(((value - ticket.centre) / ticket.scale - ticket.shift) / ticket.stretch, 1e30)


@jit
def issue(
    pool: Record,
    levels: Array,
    series: Record,
    row: Record,
    ticket: Record,
    answers: Array,
    asked: Floats,
    given: Floats,
    limits: Record,
    experts: Floats,
) -> None:
    """Answer with the quantile at each probability `asked`. `given` has the model's own, or is empty."""
    centre, scale, lump = ticket.centre + ticket.scale * ticket.shift, ticket.scale * ticket.stretch, ticket.lump
    ticket.positive = not pool.negative and row.prediction > -scale
    floor = 0.0 if ticket.positive else -HUGE
    lowest, highest = min(max(floor, limits.minimum), limits.maximum), min(limits.maximum, HUGE)
    reach = _reach(pool, row, ticket)
    doubt = 1 + YOUNG_SERIES * min(ticket.scale_signals.youth, 1.0) ** 2 + ticket.urgency
    doubt += YOUNG_POOL / (1 + pool.learned / (YOUNG_ROWS * math.sqrt(1 + pool.delay)))
    doubt += FIRST_OUTCOMES * min(pool.delay / (1 + pool.learned), 0.5) ** 3  # The quickest may be the smallest.
    least, most = _standardised(ticket, lowest), _standardised(ticket, highest)
    for k in range(len(asked)):
        side, tail = _tail(asked[k])
        total, own, value = levels[k].feedback, given[k] if len(given) else math.nan, ticket.atom
        widening = min(total * (1 + (max(total, 0.0) / SATURATION) ** 4 / (1 + 12 * pool.delay)), 600.0)
        stretch = math.exp(widening) - 1 if widening > 0 else widening
        if lump:  # The feedback must also be able to move a quantile off the atom.
            tail = min(tail * math.exp(-2 * lump * widening) + TINY, 0.999)
        for outward in (1.0, -1.0):  # It lies beyond the atom on its own side, or short of it, or else on it.
            beyond = (tail if outward > 0 else tail - lump) / (1 - lump)
            if 0 < beyond < 1:
                share = beyond if side < 0 else 1 - beyond
                found = _blend(pool, series, row, ticket, levels[k].rivals[ticket.context], share, own, experts)
                moved = clip(centre + scale * found * doubt, HUGE)
                moved += side * min(scale * max(abs(found), 1.0), HUGE) * stretch
                moved = min(max(moved, row.prediction - reach), row.prediction + reach)
                if not lump or outward * side * (moved - ticket.atom) > 0:
                    value = moved
                    for e in range(EXPERTS):
                        answers[k].experts[e] = min(max(experts[e], least), most)
                    break
        answers[k].value = min(max(value, lowest), highest)
    _order(answers, asked)


@jit
def _reach(pool: Record, row: Record, ticket: Record) -> float:
    """How far from the prediction a quantile may lie. After a jump, several estimates overshoot."""
    z, growth = ticket.scale_signals, abs(row.prediction) / (max(pool.largest_prediction, pool.largest) + TINY)
    reasons = max(growth, 1.0) * max(ticket.stretch, 1.0) * math.exp(max(z.lead / 2, 0.0))
    claimed = 2 * CUT * ticket.own_scale * ticket.scale
    return float(max(BEYOND_LARGEST * pool.largest * reasons, claimed) + abs(ticket.shift) * ticket.scale)


@jit
def _tail(probability: float) -> tuple[float, float]:
    """The side on which a quantile can be missed, and the share of outcomes that should miss it."""
    return (1.0, 1 - probability) if probability >= 0.5 else (-1.0, probability)


@jit
def _order(answers: Array, asked: Floats) -> None:
    """Put the quantiles in order by moving each only towards its own tail, which adds no miss."""
    middle = 0
    while middle < len(asked) and asked[middle] < 0.5:
        middle += 1
    if 0 < middle < len(asked) and answers[middle - 1].value > answers[middle].value:
        answers[middle - 1].value, answers[middle].value = answers[middle].value, answers[middle - 1].value
    for k in range(middle + 1, len(asked)):
        answers[k].value = max(answers[k].value, answers[k - 1].value)
    for k in range(middle - 2, -1, -1):
        answers[k].value = min(answers[k].value, answers[k + 1].value)


@jit
def judge(
    pool: Record, levels: Array, ticket: Record, answers: Array, asked: Floats, outcome: float, trusted: bool
) -> None:
    """Move each level's feedback by its verdict, and its experts' odds too if the row is `trusted`."""
    importance, error = ticket.importance, _standardised(ticket, outcome)
    sharpness, memory = (1 + pool.delay) ** -0.1, online.lengthened(online.SLOW, pool)
    for k in range(len(asked)):
        side, tail = _tail(asked[k])
        missed = 1.0 if side * (outcome - answers[k].value) > 0 else 0.0
        if outcome == answers[k].value:
            # A tie at zero counts as the share of the lump that lies in the tail, and any other as the tail itself.
            # So rows that cannot miss earn no credit.
            missed = tail
            if outcome == ticket.atom == 0 and ticket.lump and trusted and not pool.negative:
                missed = min(max((tail - (side > 0) * (1 - ticket.lump)) / ticket.lump, 0.0), 1.0)
                if side < 0 and levels[k].feedback > 0:  # It can go no lower, so the sum must not wind up.
                    missed = min(missed, tail)
        step = GAIN * (missed - tail) / math.sqrt(tail) / (1 + pool.delay / GAIN_DELAY)
        levels[k].feedback = max(levels[k].feedback + step, -1.0)
        experts, rivals = answers[k].experts, levels[k].rivals[ticket.context]
        for e in range(POOLED, EXPERTS if trusted else 0):
            if experts[e] != experts[FITTED]:
                advantage = _pinball(error - experts[FITTED], asked[k]) - _pinball(error - experts[e], asked[k])
                advantage = importance * clip(advantage, 2 * CUT) / math.sqrt(tail)
                online.compare(rivals[e], advantage, sharpness, memory)


@jit
def _pinball(error: float, probability: float) -> float:
    return error * (probability - (error < 0))


@jit
def learn_textbook(pool: Record, series: Record, ticket: Record, residual: float, gross: bool) -> None:
    """Plain errors, each over its series' mean error: the pool's, and the series' own."""
    online.add(pool.plain, residual / ticket.plain, 1.0, online.lengthened(LONGEST, pool))
    online.add(series.histogram, residual / ticket.plain, 1.0, LONGEST / 2 if series.plain_count else 1.0)
    if not gross:
        series.plain_count = min(series.plain_count + 1, LONGEST / 2)
        series.plain += (abs(residual) - series.plain) / series.plain_count
