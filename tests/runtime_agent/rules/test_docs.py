import re
from pathlib import Path

from runtime_agent.routing import Arm
from runtime_agent.rules import load_config
from runtime_agent.rules.schema import CONFIG_SCHEMA
from tests.runtime_agent.rules.configs import route_request
from tests.runtime_agent.rules.test_schemas import iter_subschemas

DOCS = Path(__file__).parents[3] / "docs"
PAGE = (DOCS / "config.md").read_text(encoding="utf-8")


def test_documented_example_loads_and_routes():
    arm = Arm(load_config(re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1]).rules)
    assert route_request(arm, intent="faq", est_input_tokens=10).chain == ("tiny", "big")


def test_every_schema_field_is_documented():
    fields = {
        name
        for subschema in iter_subschemas(CONFIG_SCHEMA.document)
        for name in subschema.get("properties", ())
    }
    text = PAGE + (DOCS / "reference" / "config.md").read_text(encoding="utf-8")
    stems = {re.sub(r"_(range|lte?|gte?)$", "", name) for name in fields}
    assert {stem for stem in stems if not re.search(rf"[`.]{stem}[`.:]", text)} == set()
