import json
from importlib import resources

import pytest
from jsonschema import Draft202012Validator

from runtime_agent.rules import load_config, validate_config
from runtime_agent.rules.schema import CONFIG_SCHEMA
from tests.runtime_agent.rules.configs import FULL_CONFIG
from tests.support.releases import build_canary, encode_release

SCHEMAS = {
    name: json.loads(resources.files("runtime_agent.schemas").joinpath(f"{name}.schema.json").read_bytes())
    for name in ("models", "rules", "release")
} | {"config": CONFIG_SCHEMA.document}


def iter_subschemas(schema):
    yield schema
    for keyword in ("properties", "$defs"):
        for subschema in schema.get(keyword, {}).values():
            yield from iter_subschemas(subschema)


def resolve_reference(subschema, schema):
    return (
        schema["$defs"][subschema["$ref"].rpartition("/")[2]] | subschema
        if "$ref" in subschema
        else subschema
    )


@pytest.mark.parametrize("schema", SCHEMAS.values(), ids=SCHEMAS)
def test_schema_is_valid_and_describes_every_property(schema):
    Draft202012Validator.check_schema(schema)
    assert [
        subschema
        for subschema in iter_subschemas(schema)
        if not resolve_reference(subschema, schema).get("description")
    ] == []


def test_reference_validator_accepts_valid_config_and_release():
    data = load_config(FULL_CONFIG).data
    value = json.loads(encode_release(1, data, canary=build_canary(2, 5)))
    Draft202012Validator(SCHEMAS["config"]).validate(data)
    Draft202012Validator(SCHEMAS["models"]).validate({"models": data.pop("models")})
    Draft202012Validator(SCHEMAS["rules"]).validate(data)
    Draft202012Validator(SCHEMAS["release"]).validate(value)
    Draft202012Validator(SCHEMAS["release"]["$defs"]["canary"]).validate(value["canary"])


def test_schema_defaults_match_code_defaults():
    rules = validate_config(
        {
            "models": {"a": {"provider": "p", "cost_per_k": 1, "long_prompt": {"above_tokens": 1}}},
            "default": {"gears": {"fast": "a", "slow": "a"}, "budget": {"per_day": 1}},
        }
    ).rules
    schema, model, default = SCHEMAS["config"], rules.models["a"], rules.routes[-1]
    definitions = schema["$defs"]
    compiled = [
        (schema, rules),
        (definitions["model"], model),
        (definitions["model"]["properties"]["breaker"], model.breaker),
        (definitions["model"]["properties"]["long_prompt"], model.long_prompt),
        (definitions["route"], default),
        (schema["properties"]["default"], default),
        (definitions["gears"], default.gears),
        (definitions["gears"]["properties"]["weights"], default.gears.weights),
        (definitions["budget"], default.budget),
    ]
    pairs = [
        (field["default"], getattr(owner, name))
        for subschema, owner in compiled
        for name, field in subschema["properties"].items()
        if "default" in field
    ]
    assert len(pairs) == sum("default" in subschema for subschema in iter_subschemas(schema))
    assert [schema_default for schema_default, _ in pairs] == [code_default for _, code_default in pairs]


def test_default_route_schema_shares_route_fields():
    fields = SCHEMAS["rules"]["$defs"]["route"]["properties"]
    shared = {name: field for name, field in fields.items() if name not in ("name", "priority", "match")}
    assert SCHEMAS["rules"]["properties"]["default"]["properties"] == shared
