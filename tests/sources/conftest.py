import pytest

from tests.sources.support import Warehouse
from tests.support.postgres import empty_ledger


@pytest.fixture
def sqlite_source(tmp_path):
    return Warehouse(f"sqlite:///{tmp_path / 'warehouse.db'}")


@pytest.fixture
def postgres_source(postgres_server):
    with empty_ledger(postgres_server) as url:
        yield Warehouse(url)


@pytest.fixture(params=["sqlite", "postgres"])
def source(request):
    return request.getfixturevalue(f"{request.param}_source")


@pytest.fixture
def idle(start):
    """Starts a service without a schedule, so that the test decides when it pulls."""
    return lambda settings: start(settings, role="api")
