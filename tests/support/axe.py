"""Accessibility assertions that use axe-core."""

from pathlib import Path

_AXE_SCRIPT_PATH = Path(__file__).with_name("vendor") / "axe.min.js"
# Preloading would fetch the stylesheets again, only for a rule about screen orientation.
_RUN_EXPRESSION = (
    "axe.run(document, {resultTypes: ['violations'], preload: false}).then((result) => result.violations)"
)


def assert_accessible(page):
    """Fail if the page's current DOM has a serious or critical violation."""
    # The CSP blocks an injected script element, but does not apply to page.evaluate.
    if not page.evaluate("'axe' in window"):
        page.evaluate(f"() => {{ {_AXE_SCRIPT_PATH.read_text(encoding='utf-8')}\n}}")
    findings = [
        f"{violation['id']} at {node['target']}: {node['failureSummary']}"
        for violation in page.evaluate(_RUN_EXPRESSION)
        for node in violation["nodes"]
        if node["impact"] in ("serious", "critical")
    ]
    assert not findings, "\n".join([page.url, *findings])
