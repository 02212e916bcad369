"""Measures the CPU time to reject pathological configs. Run: python benchmarks/refusals.py"""

import json
import random
import time

from runtime_agent.errors import ConfigError
from runtime_agent.rules import load_config
from runtime_agent.rules.document import MAX_YAML_LENGTH

POOL = {"models": {"a": {"provider": "p", "priority": 1}}}
TEXT_LENGTH = MAX_YAML_LENGTH - 100


def build_large_valid_config():
    route = (
        "  - name: r{0}\n    match:\n      intent: [a{0}, b{0}]\n      labels: {{plan: pro}}\n    target: a\n"
    )
    return "models: {a: {provider: p, priority: 1}}\nroutes:\n" + "".join(map(route.format, range(1000)))


def build_misspelt_config():
    rng = random.Random(1)
    names = ["".join(rng.choices("abcdefghij", k=128)) for _ in range(260)]
    routes = [{"name": name, "target": name} for name in names[200:]]
    return {"models": {name: {"provider": "p", "priority": 1} for name in names[:200]}, "routes": routes}


def repeat_to_limit(unit, prefix="", suffix=""):
    return prefix + unit * (TEXT_LENGTH // len(unit)) + suffix


def build_cases():
    aliases = "".join(f"a{level + 1}: &a{level + 1} [{f'*a{level},' * 9}]\n" for level in range(12))
    return {
        "valid YAML with 1,000 routes": build_large_valid_config(),
        "dense flow YAML": repeat_to_limit("- [" + "1," * 999 + "]\n"),
        "1.6 MB of it": ("- [" + "1," * 999 + "]\n") * 800,
        "dense block YAML": repeat_to_limit("-\n" + "  - a\n" * 999),
        "dense mappings": repeat_to_limit("- [" + "{a: b}," * 999 + "]\n"),
        "dense nesting": repeat_to_limit("- [" + ("[" * 13 + "]" * 13 + ",") * 999 + "]\n"),
        "endless nesting": repeat_to_limit("["),
        "aliases of aliases": "a0: &a0 [x]\n" + aliases,
        "empty documents": repeat_to_limit("---\n"),
        "blank lines": repeat_to_limit("\n", suffix="]"),
        "comments": repeat_to_limit("#\n", suffix="]"),
        "one long word": repeat_to_limit("a"),
        "many words": repeat_to_limit("a ", "a: "),
        "many escapes": repeat_to_limit("\\n", 'a: "', '"'),
        "JSON with 240,000 wrong values": json.dumps(POOL | {"routes": [{"fallback": [1] * 1000}] * 240}),
        "JSON with 29,000 wrong values": json.dumps(POOL | {"routes": [{"fallback": [1] * 1000}] * 29}),
        "JSON with a late duplicate key": json.dumps([[1] * 999] * 300)[:-1] + ',{"a":1,"a":2}]',
        "JSON cut short": json.dumps({"routes": [[1] * 999] * 600})[:-9],
        "misspelt long model names": json.dumps(build_misspelt_config()),
    }


if __name__ == "__main__":
    for name, text in build_cases().items():
        started_at, outcome = time.process_time(), "accepted"
        try:
            load_config(text)
        except ConfigError as error:
            outcome = error.problems[0].message[:70]
        print(f"{name:32} {len(text):>9,} bytes {time.process_time() - started_at:5.2f} s  {outcome}")
