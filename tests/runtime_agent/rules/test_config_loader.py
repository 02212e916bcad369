import json
from hashlib import sha256

import pytest

from runtime_agent import ConfigError
from runtime_agent.rules import load_config, validate_config
from tests.runtime_agent.rules.configs import FULL_CONFIG

MODELS_YAML = """\
models:
  big: {provider: cloud, priority: 1, cost_per_k: 1}
  small: {provider: cloud}
  vectors: {provider: cloud, kind: embedding}
"""
DATA = load_config(FULL_CONFIG).data


def get_problems(source):
    with pytest.raises(ConfigError) as exc_info:
        load_config(source)
    return exc_info.value.problems


def get_only_problem(source):
    (problem,) = get_problems(source)
    return problem


@pytest.mark.parametrize(
    "source",
    [
        b"\xef\xbb\xbf" + FULL_CONFIG.encode(),
        FULL_CONFIG.replace("\n", "\r\n"),
        FULL_CONFIG.replace("\n", "\r"),
        FULL_CONFIG.replace("\n", "  # why\n\n"),
        f"%YAML 1.2\n---\n{FULL_CONFIG}...\n",
        f"---\n{FULL_CONFIG}---\n",
        FULL_CONFIG.replace("100000", "1e5").replace("0.004", "4e-3"),
        json.dumps(DATA),
        json.dumps(DATA, indent="\t", sort_keys=True, ensure_ascii=False).encode("utf-8-sig"),
        json.dumps(DATA, indent=2).removesuffix("\n}") + ",\n}",
    ],
    ids=range(10),
)
def test_encoding_and_formatting_do_not_affect_data_or_hash(source):
    config = load_config(source)
    assert (config.data, config.hash) == (DATA, load_config(FULL_CONFIG).hash)


def test_scalar_may_contain_syntax_hint_patterns():
    text = "Note:\u00a0see //help, ```"
    assert load_config(f"{MODELS_YAML}escape_message: {text}").data["escape_message"] == text


def test_content_hash_is_stable():
    config = load_config("models: {é: {provider: p, priority: 1.0, cost_per_k: 0.00001}}")
    canonical = '{"models":{"é":{"cost_per_k":1e-05,"priority":1,"provider":"p"}}}'
    assert config.hash == sha256(canonical.encode()).hexdigest()
    assert config.hash == "7da4e12cd44733a0df680c9d9e0436ef60b82ea41fde7c45693249553a5fc90b"


@pytest.mark.parametrize(
    ("scalar_text", "expected"),
    [
        *[(word, word) for word in ("no", "Yes", "on", "OFF", "n", "1:30", "2027-01-04", "llama3:8b", "=")],
        ("1e-3", 0.001),
        (".5", 0.5),
        ("010", 10),
        ("128_000", 128_000),
        ("-0x1F", -31),
        ("0o17", 15),
        ("1.2.3", "1.2.3"),
        ("~", None),
        ("true", True),
        ("'1'", "1"),
        (r'"\ud83d\ude00"', "😀"),
        (r'"\\ud83d"', r"\ud83d"),
        (r"'\ud83d\ude00'", r"\ud83d\ude00"),
    ],
)
def test_scalars_are_read_as_yaml_1_2(scalar_text, expected):
    config = load_config(f"models: {{a: {{provider: p, priority: 1, params: {{extra: {scalar_text} }}}}}}")
    assert repr(config.rules.models["a"].params["extra"]) == repr(expected)


def test_mapping_keys_remain_strings():
    config = load_config("models: {4.10: {provider: p, priority: 1}, null: {provider: p}}")
    assert list(config.rules.models) == ["4.10", "null"]


def test_merge_key_precedence_is_explicit_keys_then_first_base():
    models = load_config(
        "models:\n"
        "  a: &a {provider: one, priority: 1}\n"
        "  b: &b {provider: two, priority: 2, max_retries: 0}\n"
        "  c: {priority: 3, <<: [*a, *b]}\n"
    ).data["models"]
    assert models["c"] == {"provider": "one", "priority": 3, "max_retries": 0}


@pytest.mark.parametrize(
    ("fields", "location_suffix", "expected_message"),
    [
        ("target: big, fallbak: small", ".fallbak", 'unknown field; did you mean "fallback"?'),
        ("target: Big", ".target", 'no model "Big"; did you mean "big"?'),
        ("target: big, fallback: [small, smal]", ".fallback[1]", 'did you mean "small"?'),
        ("target: ｂｉｇ", ".target", 'did you mean "big"?'),
        ("target: ''", ".target", "must not be empty"),
        ("target: big, match: {intent: faq\u00a0}", ".match.intent", "no space at either end"),
        ("target: big, match: {intent: []}", ".match.intent", "at least 1"),
        ("target: vectors", ".target", "embedding model"),
        ("target: 4", ".target", "must be text, not 4; put it in quotes"),
        ("target: ", ".target", "it is empty"),
        ("target: 'big '", ".target", "no space at either end"),
        ('target: "big\\n"', ".target", "one line"),
        ("fallback: big", "", "this has none"),
        ("target: big, split: {big: 1}", "", "this has target and split"),
        ("split: {big: 0}", ".split", "above 0"),
        ("split: {big: 1, smal: 1}", ".split.smal", 'did you mean "small"?'),
        ("split: {big: -1}", ".split.big", "at least 0"),
        ("split: {big: 90%}", ".split.big", 'must be a number, not "90%"'),
        ("split: {big: .nan}", ".split.big", "finite"),
        ("split: {big: 1e999}", ".split.big", "finite"),
        ("split: {big: 0x" + "f" * 5000 + "}", ".split.big", "too large"),
        ("gears: {fast: small}", ".gears", '"slow" is required'),
        ("gears: {fast: small, slw: big}", ".gears.slw", 'did you mean "slow"?'),
        ("gears: {fast: small, slow: big, low: 0.7}", ".gears", "low (0.7) must be below high (0.65)"),
        ("gears: {fast: small, slow: big, pin: {a: top}}", ".gears.pin.a", 'fast or slow, not "top"'),
        ("target: big, fallback: small, budget: {per_day: 1}", ".fallback", "needs a price"),
        ("target: big, match: {tools_count_range: [5, 1]}", ".match.tools_count_range", "[1, 5]?"),
        ("target: big, match: {tools_count_range: [5]}", ".match.tools_count_range", "at least 2"),
        ("target: big, match: {tools_count_lt: 2, tools_count_gt: 1}", ".match", "no value of tools_count"),
        ("target: big, match: {tools_count_lt: 1.5}", ".match.tools_count_lt", "a whole number"),
        ("target: big, match: {tools_count_lt: true}", ".match.tools_count_lt", "a whole number"),
        ("target: big, match: {intents: a}", ".match.intents", 'did you mean "intent"?'),
        ("target: big, match: {labels: {beta: true}}", ".match.labels.beta", "put it in quotes"),
        ("target: big, target: small", ".target", "duplicate key; it is also on line 7"),
        ("target: *elsewhere", ".target", "no anchor"),
        ("target: !!python/name:len big", ".target", "tags are not supported"),
        ('target: big, note: "\\ud83d"', ".note", "unpaired surrogate"),
        ("target: big, <<: text", ".<<", "only a mapping"),
    ],
    ids=lambda value: value[:40],
)
def test_route_problem_has_location_line_and_cause(fields, location_suffix, expected_message):
    problem = get_only_problem(
        f"{MODELS_YAML}routes:\n  - {{name: fine, target: big}}\n  - {{name: bad, {fields} }}\n"
    )
    assert (problem.location, problem.line) == (f"routes[1]{location_suffix}", 7)
    assert expected_message in problem.message


@pytest.mark.parametrize(
    ("fields", "location_suffix", "expected_message"),
    [
        ("priority: 2", "", '"provider" is required'),
        ("provder: p", ".provder", 'did you mean "provider"?'),
        ("provider: 'https://host/v1'", ".provider", "each service binds it"),
        ("provider: p, api_key: x", ".api_key", "unknown field"),
        ("provider: p, max_retries: 11", ".max_retries", "at most 10"),
        ("provider: p, kind: image", ".kind", "chat or embedding"),
        ("provider: p, breaker: {window_s: 0}", ".breaker.window_s", "above 0"),
        ("provider: p, params: {temprature: 1}", ".params.temprature", 'did you mean "temperature"?'),
        ("provider: p, params: {messages: []}", ".params.messages", "not a sampling field"),
    ],
)
def test_model_problem_has_location_line_and_cause(fields, location_suffix, expected_message):
    problem = get_only_problem(f"{MODELS_YAML}  bad: {{{fields}}}\n")
    assert (problem.location, problem.line) == (f"models.bad{location_suffix}", 5)
    assert expected_message in problem.message


@pytest.mark.parametrize(
    ("source", "line", "expected_message"),
    [
        ("", 1, "empty"),
        ("# nothing yet\n", 1, "empty"),
        ("[]", 1, "must be a mapping, not a list"),
        ("{}", 1, '"models" is required'),
        ("models: {a: {provider: p}}", 1, '"default" is required'),
        (MODELS_YAML + "default: {target: bog}", 5, 'did you mean "big"?'),
        (MODELS_YAML + "routes:\n- {name: a, target: big}\n- {name: a, target: big}", 7, "routes[0] is also"),
        (MODELS_YAML + "routes:\n- {name: default, target: big}", 6, "this name is reserved"),
        (MODELS_YAML + "routes:\n\t- name: a", 6, "has a tab"),
        (f"```yaml\n{MODELS_YAML}```", 1, "Markdown fence"),
        (f"Here it is\n~~~yaml\n{MODELS_YAML}~~~", 2, "Markdown fence"),
        (MODELS_YAML + "default:\n  note:\u00a0x\n  target: big", 6, "no-break space"),
        (MODELS_YAML + "default:\n  note:\u3000x\n  target: big", 6, "special space"),
        (MODELS_YAML + "default:\n  target:\u00a0big", 5, "no-break space"),
        (MODELS_YAML + "default: {target: big, note:\u00a0x}", 5, "no-break space"),
        (MODELS_YAML + "note\u00a0: x", 5, "no-break space"),
        ('{\n"models":\u00a0{}}', 2, "no-break space"),
        (MODELS_YAML + "# 一二三四五六\nroutes:\n\t- name: a", 7, "has a tab"),
        (MODELS_YAML + 'a: "b, c:\u00a0d" # e, f:\u00a0g\nh: i\u00a0j\nroutes: ]', 7, "invalid syntax"),
        (MODELS_YAML + "note: |\n  a:\u00a0b\n\n  ```\n  \u00a0c\nroutes: ]", 10, "invalid syntax"),
        ('// the pool\n{"models": {}}', 1, "no comments"),
        ('{"models": {"a": {},},\n/* none */ "routes": []}', 2, "no comments"),
        ('{"note": "http://a"\n"models": {}}', 2, "invalid JSON: Expecting ','"),
        ('{"routes": [{"match": {"intent": [\n"a", // old\n"b"]}}]}', 2, "no comments"),
        (MODELS_YAML + "routes: [\n", 6, "invalid syntax"),
        (MODELS_YAML + "---\n" + MODELS_YAML, 6, "a second YAML document"),
        (MODELS_YAML + "[a]: b", 5, "a key must be plain text"),
        (MODELS_YAML + "note: \x00", 5, "not allowed"),
        (MODELS_YAML + 'note: "\\UFFFFFFFF"', 5, "out of range"),
        (MODELS_YAML + 'note: "é\\U0000D800"', 5, "out of range"),
        ("%YAML 1.9\n---\n" + MODELS_YAML, 1, "version"),
        ("# é\n%YAML 2.0\n---\n" + MODELS_YAML, 2, "other than 1.2"),
        (MODELS_YAML + "note: " + "[" * 2000, 5, "levels deep"),
        (MODELS_YAML + 'note: ["' + "[" * 20 + '" [', 5, "invalid syntax"),
        ((MODELS_YAML + "# é").encode("latin-1"), 5, "not UTF-8"),
        (MODELS_YAML.encode("utf-16"), 1, "not UTF-8"),
        ('{\n\t"models": {},\n\t"models": {}\n}', 3, "duplicate key; it is also on line 2"),
        ('{\n"models": {}\n"routes": []\n}', 3, "invalid JSON: Expecting ','"),
        ('{\n// the pool\n"models": {}\n}', 2, "no comments"),
        ('{"models":\n{"a": {"cost_per_k":\nNaN}}}', 2, "finite"),
        ('{"models":\n{"\\ud800": {}}}', 1, "unpaired surrogate"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_document_problem_has_line_and_cause(source, line, expected_message):
    problem = get_only_problem(source)
    assert problem.line == line
    assert expected_message in problem.message


@pytest.mark.parametrize("indent", [None, 2, "\t"])
def test_json_problems_have_exact_positions_in_source_order(indent):
    route = {"name": "a", "note": '"], {😀', "fallback": ["big", 77], "targt": "big"}
    text = json.dumps(DATA | {"routes": [{"name": "z", "match": {}}, route], "extra": 1}, indent=indent)
    remainders = [text.split("\n")[problem.line - 1][problem.column - 1 :] for problem in get_problems(text)]
    assert [rest[:2] for rest in remainders] == ["77", '"t', '"e']


def test_problem_is_formatted_as_one_line():
    with pytest.raises(ConfigError) as exc_info:
        load_config(MODELS_YAML + "default:\n  target: bog\n")
    assert str(exc_info.value) == (
        'line 6, column 3: default.target: the pool has no model "bog"; did you mean "big"?'
    )


@pytest.mark.parametrize("models", [{1: {}}, {"a": {"provider": b"p"}}, {"a": ()}])
def test_non_json_data_is_rejected(models):
    with pytest.raises(ConfigError, match="must be"):
        validate_config({"models": models})


def build_sized_config(routes=0, models=1, padding=0):
    pool = {f"m{index}": {"provider": "p", "priority": 1} for index in range(models)}
    pool["m0"]["params"] = {"padding": "x" * padding}
    return {"models": pool, "routes": [{"name": f"r{index}", "target": "m0"} for index in range(routes)]}


@pytest.mark.parametrize("prefix", ["", "# read as YAML\n"])
def test_size_limits_are_enforced_at_exact_boundary(prefix):
    max_padding = 512 * 1024 - len(json.dumps(build_sized_config(), separators=(",", ":")))
    for name, limit, expected_message in [
        ("routes", 1000, "1,000"),
        ("models", 200, "200"),
        ("padding", max_padding, "512 KiB"),
    ]:
        load_config(prefix + json.dumps(build_sized_config(**{name: limit})))
        assert (
            expected_message
            in get_only_problem(prefix + json.dumps(build_sized_config(**{name: limit + 1}))).message
        )


def build_alias_chain(count, format_node):
    return "a0: &a0 {k: v}\n" + "".join(
        f"a{n + 1}: &a{n + 1} {format_node(f'*a{n}')}\n" for n in range(count)
    )


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        ("#" * (2 * 1024 * 1024 + 1), "larger than 2 MiB"),
        (build_alias_chain(12, lambda alias: f"[{', '.join([alias] * 10)}]"), "512 KiB"),
        (build_alias_chain(60, lambda alias: f"{{<<: [{alias}, {alias}]}}"), "512 KiB"),
        (build_alias_chain(30, lambda alias: f"[{alias}]"), "levels deep"),
        ("a: &a [*a]", "no anchor"),
        ("[" * 1_000_000, "levels deep"),
        ('{"a":' * 500 + "1" + "}" * 500, "levels deep"),
        ("- " * 100_000, "levels deep"),
        # Each source ends in a syntax error, which would be reported instead if parsing continued past the
        # limit.
        ("routes:\n" + "- a\n" * 200_000 + "]", "at most 1,000 entries"),
        ("".join(f"k{n}: 1\n" for n in range(100_000)) + "]", "at most 1,000 entries"),
        (json.dumps({"routes": [1] * 400_000}), "at most 1,000 entries"),
    ],
    ids=range(11),
)
def test_input_exceeding_limit_is_rejected(source, expected_message):
    assert expected_message in get_only_problem(source).message


def test_at_most_50_problems_are_listed():
    assert len(get_problems(json.dumps(build_sized_config() | {"routes": [1] * 1000}))) == 50


def test_extension_fields_hold_anchors_and_are_not_part_of_the_content():
    config = load_config("x-shared: &shared {provider: p, priority: 1}\nmodels: {x-ai: {<<: *shared}}")
    assert config == load_config("models: {x-ai: {provider: p, priority: 1}}")


@pytest.mark.parametrize(
    ("fields", "location", "expected_message"),
    [
        ("context_window: 8000, max_output_tokens: 8001", "max_output_tokens", "context_window, 8,000"),
        ("kind: embedding, max_output_tokens: 1", "max_output_tokens", "has no output tokens"),
        ("max_output_tokens: 10, params: {max_tokens: 11}", "params.max_tokens", "max_output_tokens, 10"),
        (
            "cost_per_k: 1, context_window: 9, long_prompt: {above_tokens: 10}",
            "long_prompt.above_tokens",
            "context_window, 9",
        ),
        ("input_cost_per_k: 1, long_prompt: {above_tokens: 10}", "long_prompt", "no effect"),
        ("cache_write_cost_per_k: 1", "cache_write_cost_per_k", "no effect"),
        ("cost_per_k: '0.5'", "cost_per_k", "remove the quotes"),
        ("timeout_ms: '${TIMEOUT}'", "timeout_ms", "does not expand variables"),
    ],
)
def test_invalid_model_value_error_names_cause(fields, location, expected_message):
    problem = get_only_problem(f"{MODELS_YAML}  a: {{provider: p, {fields}}}")
    assert problem.location == f"models.a.{location}"
    assert expected_message in problem.message


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("default: {split: {big: 1, small: 0}, fallback_on_filter: true}", "only one model"),
        ("defaults: &d {target: big}\ndefault: *d", 'must start with "x-"'),
        ("defaults: {target: big}", 'did you mean "default"'),
    ],
)
def test_invalid_top_level_value_error_names_cause(text, expected_message):
    assert expected_message in get_only_problem(MODELS_YAML + text).message
