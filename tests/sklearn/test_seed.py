"""Seeding a stream in a running service."""

from sklearn.datasets import load_diabetes, load_iris
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import RepeatedKFold

from driftband import Client
from driftband.sklearn import ConformalClassifier, ConformalRegressor

X, Y = load_diabetes(return_X_y=True)


def test_the_first_live_interval_is_finite_and_seeds_count_for_nothing(service):
    model = ConformalRegressor(LinearRegression(), cv=RepeatedKFold(n_splits=3, n_repeats=2, random_state=0)).fit(X, Y)
    with Client(service.url) as client:
        assert model.seed(client, "progress", series="clinic")["outcomes"] == len(Y)
        assert model.seed(client, "progress", series="clinic")["outcomes"] == 0
        [reply] = client.predict("progress", model.records(X[:1], series="clinic"))
        status = client.status("progress")

    [interval] = reply["intervals"]
    assert reply["status"] == "ready"
    assert 100 < interval["upper"] - interval["lower"] < 300
    assert (status["predictions"], status["settled"], status["levels"][0]["covered"]) == (1, 0, 0)


def test_a_seeded_stream_gives_the_wrappers_own_intervals(start):
    service = start('[defaults]\nmethod = "split"\nscore = "scaled"\ngroup_by = ["1"]')
    model = ConformalRegressor(LinearRegression(), scale_estimator=LinearRegression(), group_by=1)
    model.fit(X[:200], Y[:200]).calibrate(X[200:400], Y[200:400])
    with Client(service.url) as client:
        model.seed(client, "progress")
        replies = client.predict("progress", model.records(X[400:]))
    live = [[reply["intervals"][0][side] for side in ("lower", "upper")] for reply in replies]
    assert live == model.predict_interval(X[400:]).tolist()


def test_a_classifier_seeds_a_stream_of_classes(service):
    inputs, species = load_iris(return_X_y=True)
    model = ConformalClassifier(LogisticRegression(max_iter=500), cv=3, level=0.9).fit(inputs, species)
    with Client(service.url) as client:
        model.seed(client, "species")
        [reply] = client.predict("species", model.records(inputs[:1]))
    assert (reply["status"], reply["sets"][0]["classes"]) == ("ready", ["0"])
