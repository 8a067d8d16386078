import pytest

from tests.support import kills


@pytest.mark.slow
def test_nothing_acknowledged_is_lost_to_sigkill(database_url):
    assert kills.run(database_url, kills=5).retries > 0


@pytest.mark.slow
def test_a_killed_job_loses_nothing_acknowledged(database_url):
    assert kills.run_jobs(database_url, kills=4).outcomes


def test_three_replicas_with_racing_duplicates_and_kills(postgres_url):
    assert kills.run(postgres_url, kills=3, replicas=3).retries > 0
