import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance

from tests.support.streams import ROLLING, teach

CHECKS = [not_a_server_error, content_type_conformance, response_schema_conformance]


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_generated_requests_get_documented_replies_and_no_5xx(database_url, start):
    service = start(ROLLING)
    teach(service, range(12), labels={"shop": "a"})
    schema = schemathesis.openapi.from_dict(service.get("/openapi.json"))
    operations = [result.ok() for result in schema.get_all_operations()]
    cases = st.one_of(operation.as_strategy(mode) for operation in operations for mode in GenerationMode)

    @settings(max_examples=150, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(cases, st.booleans())
    def call(case, existing):
        if existing and case.path_parameters:
            case.path_parameters["stream"] = "s"
        case.call_and_validate(base_url=service.url, checks=CHECKS)

    call()
