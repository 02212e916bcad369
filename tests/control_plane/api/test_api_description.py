import jsonschema
import openapi_spec_validator

from tests.support.configs import build_support_config


def test_openapi_spec_is_valid_and_matches_responses(api):
    spec = api.get("/openapi.json")
    openapi_spec_validator.validate(spec)
    api.publish(build_support_config())
    responses = {
        ("/publish", "post"): api.publish(build_support_config("large"), canary_percent=5),
        ("", "get"): api.get(),
        ("/versions/{number}", "get"): api.get("versions/2"),
        ("/review", "post"): api.post("review", config=build_support_config("medium")),
        ("/explain", "post"): api.post("explain", features={"intent": "report"}),
    }
    for (path, method), body in responses.items():
        response_spec = spec["paths"]["/api/v1/namespaces/{namespace}" + path][method]["responses"]["200"]
        schema = response_spec["content"]["application/json"]["schema"]
        jsonschema.validate(body, schema | {"components": spec["components"]})


def test_all_error_responses_have_code_and_message(api):
    for response, status in [
        (api.send_request("GET", "/nowhere"), 404),
        (api.send_request("DELETE", "publish"), 405),
        (api.send_request("POST", "publish", body=b"{"), 400),
        (api.send_request("POST", "publish", body=b"[" * 100_000), 400),
        (api.send_request("POST", "review", body=b'{"config": {"models": 1, "models": 2}}'), 400),
        (api.send_request("GET", "versions?limit=many"), 422),
        (api.send_request("GET", "versions/99999999999999999999"), 404),
    ]:
        assert response.status == status
        assert {"code", "message"} <= set(response.json()["error"])
