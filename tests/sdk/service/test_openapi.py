import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance

CHECKS = [not_a_server_error, content_type_conformance, response_schema_conformance]


def test_generated_requests_meet_no_server_error(client):
    schema = schemathesis.openapi.from_url(str(client.base_url.join("/openapi.json")))
    reached = set()

    @given(st.one_of(schema.as_strategy(generation_mode=m) for m in schemathesis.GenerationMode))
    @settings(max_examples=100, suppress_health_check=list(HealthCheck))
    def send(case):
        case.call_and_validate(checks=CHECKS)
        reached.add(case.path)

    send()
    assert reached >= {"/v1/chat/completions", "/caption", "/timeline", "/events"}
