"""The centre, the scale, the experts and the integrator."""

# mypy: ignore-errors
import numpy as np

from driftband.engine.compiled import jit, kernel

MEMORY = 4000  # outcomes that the regressions and histograms remember, plus ten feedback delays
LOSS_MEMORY = 200  # outcomes that the experts' weights remember, plus one feedback delay
SHARPNESS = 12.0  # an expert whose loss is 10% above the best gets exp(-1.2) of its weight
OUTLIER = 50.0  # errors are cut to this many scales before anything but the integrator sees them
BINS = 128  # of width 0.1 in asinh(standardised residual)
CENTRE, SCALE, EXPERTS = 10, 7, 2  # how many centre features, scale features (with the constant) and experts


def regression(size):
    return np.dtype([("gram", "f8", (size, size)), ("moment", "f8", size), ("weights", "f8", size)])


def floats(names):
    return [(name, "f8") for name in names.split()]


HISTOGRAM = np.dtype([("mass", "f8", BINS), ("quantile", "f8", 2)])
POOL = np.dtype(
    floats("learned fitted delay error level largest mean_scale negative log_factor")
    + [("centre", regression(CENTRE)), ("scale", regression(SCALE))]
    + [("lower", regression(CENTRE + SCALE)), ("upper", regression(CENTRE + SCALE))]
    + [("corrected", HISTOGRAM), ("own", HISTOGRAM), ("loss", "f8", EXPERTS)]
)
HALF_HOUR = np.dtype([("outcome", "f8"), ("bias", "f4"), ("error", "f4"), ("count", "f4")])
SERIES = np.dtype(
    floats("count time residual surprise outcome change bias prediction fast slow level")
    + [("day", HALF_HOUR, 48), ("week", "f4", 168)]
)
TICKET = np.dtype(
    floats("learned time prediction unit centre band log_factor lower upper")
    + [("centre_x", "f8", CENTRE), ("scale_x", "f8", SCALE - 1), ("experts", "f8", (EXPERTS, 2))]
)


@jit
def clip(value, limit):
    return min(max(value, -limit), limit)


@jit
def dot(a, b):
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@jit
def fit(model, x, target, weight, keep, ridge):
    """Add a row to a forgetting ridge regression and move its weights by one Gauss-Seidel sweep."""
    gram, moment, weights = model.gram, model.moment, model.weights
    for i in range(len(x)):
        moment[i] = keep * moment[i] + weight * x[i] * target
        for j in range(len(x)):
            gram[i, j] = keep * gram[i, j] + weight * x[i] * x[j]
        weights[i] += (moment[i] - dot(gram[i], weights) - ridge * weights[i]) / (gram[i, i] + ridge)


@jit
def count(histogram, value, weight, keep, tail):
    """Add a value to a forgetting histogram and refresh its two tail quantiles."""
    mass = histogram.mass
    mass *= keep
    value = value if value == value else 0.0
    mass[int(BINS / 2 + clip(10 * np.arcsinh(value), BINS / 2 - 0.5))] += weight
    for side, inward in enumerate((mass[::1], mass[::-1])):
        left, i = tail * mass.sum(), 0
        while i < BINS - 1 and inward[i] < left:
            left, i = left - inward[i], i + 1
        histogram.quantile[side] = (2 * side - 1) * np.sinh((BINS / 2 - i - left / inward[i]) / 10)


@jit
def standardise(pool, ticket):
    """The scale under the pool's present weights, and all features on a standard footing."""
    x = np.ones(CENTRE + SCALE)
    for i in range(SCALE - 1):
        x[CENTRE + i] = ticket.scale_x[i]
    scale = ticket.unit * np.exp(clip(dot(pool.scale.weights, x[CENTRE:]), 5.0))
    for i in range(CENTRE):
        x[i] = clip(ticket.centre_x[i] / scale, 2.0)
    return scale, x


@jit
def issue(pool, series, time, prediction, own_lower, own_upper, alpha, ticket):
    """Fill a blank ticket, whose `lower` and `upper` are the interval. Reads the state, never writes it."""
    ticket.learned, ticket.time, ticket.prediction = pool.learned, time, prediction
    ticket.log_factor = pool.log_factor
    warm = pool.learned >= 2 / alpha
    ticket.lower, ticket.upper = (prediction, prediction) if warm else (-np.inf, np.inf)
    if pool.error == 0:
        return

    # The unit is the series' usual error, or for a new series the pool's at this size of prediction.
    pooled = pool.error * (abs(prediction) + 0.1 * pool.error) / (pool.level + 0.1 * pool.error)
    young = 1 / (1 + series.count)
    unit = (series.slow + 0.01 * young * pooled) ** (1 - young) * pooled**young
    floor = 0.15 * unit
    today, hour = series.day[int(time // 1800) % 48], int(time // 3600) % 168
    has_band = own_upper >= own_lower

    f, g = ticket.centre_x, ticket.scale_x
    if series.count > 0:
        f[0] = series.residual
        f[1] = series.surprise  # the last residual less the usual one at its time of day
        f[2] = series.bias
        f[3] = series.outcome - prediction
        f[4] = series.change  # between the last two outcomes
        f[5] = series.prediction - prediction
        f[6] = today.bias
        f[7] = today.outcome - prediction if today.count > 0 else 0.0
        f[8] = series.week[hour]
    if has_band:
        f[9] = (own_lower + own_upper) / 2 - prediction
    centre = dot(pool.centre.weights, f)

    if series.count > 0:
        usual_now = (today.count * today.error + 2 * series.slow) / (today.count + 2)
        g[0] = np.log((series.fast + floor) / (series.slow + floor))
        g[1] = np.log((usual_now + floor) / (series.slow + floor))
        g[2] = np.log((abs(prediction + centre) + floor) / (series.level + floor))
    g[3] = np.log(pooled / unit)
    g[4] = 3 * young
    if has_band:
        ticket.band = (own_upper - own_lower) / 4 + floor
        g[5] = np.log(ticket.band / unit)
    ticket.unit, ticket.centre = unit, centre
    scale, x = standardise(pool, ticket)

    least = 0.0 if prediction >= 0 and not pool.negative else -np.inf
    experts = ticket.experts
    for side, model in enumerate((pool.lower, pool.upper)):
        quantile = pool.corrected.quantile[side] + dot(model.weights, x)
        experts[0, side] = max(least, prediction + centre + scale * quantile)
        experts[1, side] = max(least, prediction + f[9] + (ticket.band or scale) * pool.own.quantile[side])
    if not warm:
        return

    best, total, lower, upper = pool.loss.min(), 0.0, 0.0, 0.0
    for k in range(EXPERTS):
        weight = 1.0 if pool.loss[k] == best else np.exp(SHARPNESS * (1 - pool.loss[k] / best))
        total, lower, upper = total + weight, lower + weight * experts[k, 0], upper + weight * experts[k, 1]
    middle = (lower + upper) / (2 * total)
    radius = max((upper - lower) / (2 * total), 0.1 * scale) * np.exp(pool.log_factor)
    on_zero = min(lower / total, middle - radius) - least < 0.1 * radius  # a hair above zero would miss every zero
    ticket.lower, ticket.upper = least if on_zero else middle - radius, middle + radius


@jit
def learn_pool(pool, ticket, outcome, alpha):
    """Update the regressions, histograms and losses. Returns the outcome with an outlier cut down."""
    scale, x = standardise(pool, ticket)
    expected, limit = ticket.prediction + ticket.centre, OUTLIER * max(scale, pool.error)
    outcome = min(max(outcome, expected - limit), expected + limit)
    residual, z, tail = outcome - ticket.prediction, (outcome - expected) / scale, alpha / 2

    pool.fitted += 1
    keep = 1 - 1 / (MEMORY + 10 * pool.delay)
    share = (1 + pool.delay) ** -0.3  # outcomes in flight together share their shocks, so each counts for less
    pool.mean_scale += (scale - pool.mean_scale) / min(pool.fitted, 500 + 10 * pool.delay)
    stake = min(scale / pool.mean_scale, 20.0)  # wide intervals weigh more in the interval score

    # Centre: Huber loss and bounded leverage.
    f = ticket.centre_x / scale
    huber = 2.5 / max(abs(residual / scale - dot(pool.centre.weights, f)), 2.5)
    fit(pool.centre, f, residual / scale, share**3 * huber / (1 + dot(f, f) / 100), keep, 20.0)

    # Scale and quantiles: the target is the present fit plus a Newton step on the Laplace or the pinball loss.
    g = x[CENTRE:]
    fit(pool.scale, g, dot(pool.scale.weights, g) + min(abs(z), 10.0) - 1, share * np.sqrt(stake), keep, 30.0)
    for side, model in enumerate((pool.lower, pool.upper)):
        sign, shift = 2 * side - 1, dot(model.weights, x)
        missed = sign * (z - pool.corrected.quantile[side] - shift) > 0
        fit(model, x, shift + sign * (missed / tail - 1), share * stake, keep, 12 / tail)

    count(pool.corrected, z, stake, keep, tail)
    count(pool.own, (residual - ticket.centre_x[9]) / (ticket.band or scale), stake, keep, tail)
    for k, (lower, upper) in enumerate(ticket.experts):
        score = upper - lower + (max(lower - outcome, 0) + max(outcome - upper, 0)) / tail
        pool.loss[k] += (score - pool.loss[k]) / (LOSS_MEMORY + pool.delay)
    return outcome


@jit
def learn_series(series, ticket, outcome, error):
    """Update running means, each of which turns exponential once it has enough values."""
    residual = outcome - ticket.prediction
    today, hour = series.day[int(ticket.time // 1800) % 48], int(ticket.time // 3600) % 168
    if series.count == 0 or ticket.time >= series.time:  # an outcome that is out of order joins the means only
        series.change = outcome - series.outcome if series.count > 0 else 0.0
        series.time, series.outcome = ticket.time, outcome
        series.residual, series.surprise = residual, residual - today.bias
    series.count += 1
    series.bias += (residual - series.bias) / min(series.count, 20)
    series.prediction += (ticket.prediction - series.prediction) / min(series.count, 30)
    series.level += (abs(ticket.prediction + ticket.centre) - series.level) / min(series.count, 15)
    series.fast += (error - series.fast) / min(series.count, 4)
    series.slow += (error - series.slow) / min(series.count, 100)
    today.count += 1
    today.bias += (residual - today.bias) / min(today.count + 1, 10)
    today.outcome += (outcome - today.outcome) / min(today.count, 20)
    today.error += (error - today.error) / min(today.count, 25)
    series.week[hour] += (residual - today.bias - series.week[hour]) / 12


@jit
def learn(pool, series, blank, ticket, outcome, alpha):
    """Take in one outcome. Changes the pool and the series, never the ticket."""
    pool.delay += min((pool.learned - ticket.learned - pool.delay) / (10 + pool.delay), 5.0)  # a straggler adds 5
    pool.learned += 1
    if outcome < 0:
        pool.negative = 1
    if ticket.upper < np.inf:  # the coverage integrator; a tie with the lower bound spends that tail's share
        missed = alpha / 2 if outcome == ticket.lower else 1.0 * (outcome < ticket.lower or outcome > ticket.upper)
        step = (missed - alpha) * 0.002 / np.sqrt(alpha) / (1 + pool.delay / 100)
        if np.sign(step) * (pool.log_factor - ticket.log_factor) < 0.25:  # the most one feedback round may move it
            pool.log_factor = max(pool.log_factor + step, -1.5)

    if ticket.unit == 0 and pool.learned > 5:  # issued before the pool knew anything: treat as a new series
        again = np.zeros(1, TICKET)[0]
        issue(pool, blank, ticket.time, ticket.prediction, np.nan, np.nan, alpha, again)
        ticket = again
    if ticket.unit > 0:
        outcome = learn_pool(pool, ticket, outcome, alpha)
    error = max(abs(outcome - ticket.prediction - ticket.centre), 1e-9 * pool.largest)  # no scale decays to zero
    pool.largest = max(pool.largest, error)
    window = min(pool.learned, 500 + 10 * pool.delay)
    pool.level += (abs(ticket.prediction) - pool.level) / window
    pool.error += (error - pool.error) / window
    learn_series(series, ticket, outcome, error)


@kernel
def replay(events, pools, pool_of, series, series_of, tickets, rows, alphas, bounds, warming):
    for event in events:
        i = event if event >= 0 else ~event
        time, prediction, own_lower, own_upper, outcome = rows[i]
        for k, alpha in enumerate(alphas):
            pool, one, ticket = pools[pool_of[i], k], series[series_of[i], k], tickets[i, k]
            if event >= 0:
                issue(pool, one, time, prediction, own_lower, own_upper, alpha, ticket)
                bounds[i, k, 0], bounds[i, k, 1], warming[i, k] = ticket.lower, ticket.upper, ticket.upper == np.inf
            else:
                learn(pool, one, series[0, k], ticket, outcome, alpha)
