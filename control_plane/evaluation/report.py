"""The HTML report of an eval, or of saved shadow pairs."""

from string.templatelib import Template

from control_plane.common.html_report import Axis, Point, build_chart, build_table, render_page
from control_plane.common.text_format import format_cost
from control_plane.evaluation.summary import TABLE_HEADER, EvalSummary, RuleSummary
from runtime_agent.protocol.shadow import JUDGE_REASON
from runtime_agent.shadow.judge import format_answer, shorten_text
from runtime_agent.shadow.model_calls import ModelResult
from runtime_agent.shadow.pairs import Pair

MAX_TEXT_LENGTH = 20_000
MAX_SHOWN_OTHERS = 100  # of the pairs that are not losses

_REASONS = {
    "judge": "by the judge, in both orders",
    "expected": "by the expected answer",
    "failed": "the call failed",
    "empty": "an empty reply",
    "cut_off": "the reply was cut off",
    "unknown_tool": "a call to a tool that was not offered",
    "invalid_arguments": "a tool's arguments miss their schema",
    "missing_tool_call": "a required tool was not called",
    "invalid_json": "JSON that misses its schema",
}


def render_report(title: str, summary: EvalSummary, pairs: list[Pair]) -> bytes:
    """Return the page. It shows every loss, and the first wins and undecided pairs."""
    losses, wins, undecided = (
        [pair for pair in pairs if pair.result.outcome == outcome] for outcome in ("loss", "win", None)
    )
    sections = [
        t"<details><summary>{name} ({len(group):,})</summary>"
        t"{map(_build_pair, group[:MAX_SHOWN_OTHERS])}</details>"
        for name, group in (("Wins", wins), ("No evidence", undecided))
        if group
    ]
    charts = [_build_rule_chart(rule, summary.currency) for rule in summary.rules]
    verdict_class = "good" if summary.verdict == "pass" else "bad"
    return render_page(
        f"{summary.verdict.capitalize()}: {title}",
        t"""<h1 class="{verdict_class}">{summary.verdict.capitalize()}</h1>
<p class="muted">{title} · cost {format_cost(summary.cost, summary.currency)}</p>
<p><strong>{summary.reason}</strong></p>{[t"<p>{note}</p>" for note in summary.notes]}
<h2>Rules</h2><p class="muted">Net loss is the draft's losses less its wins, in points.
Arrows lead from stable to the draft.</p>{build_table(TABLE_HEADER, summary.format_rows())}
<h2>Quality against cost</h2><div class="columns">{charts}</div>
<h2>Losses ({len(losses):,})</h2>{map(_build_pair, losses) if losses else t"<p>The draft lost no pair.</p>"}
{sections}""",
    )


def _build_rule_chart(rule: RuleSummary, currency: str) -> Template:
    quality, stable_cost, draft_cost = rule.quality, rule.stable.cost_per_call, rule.draft.cost_per_call
    if stable_cost is None or draft_cost is None or quality.net_loss is None:
        return (
            t'<section><h3>{quality.rule}</h3><p class="muted">There is no price, or no pair.</p></section>'
        )
    stable: Point = 1000 * stable_cost, 0
    draft: Point = 1000 * draft_cost, -quality.net_loss
    bounds = [(draft[0], -(bound or 0)) for bound in (quality.low, quality.high)]
    chart = build_chart(
        Axis("Cost of 1,000 calls", lambda cost: format_cost(cost, currency)),
        Axis("Quality in points against stable, with its bounds", lambda share: f"{100 * share:.3g}"),
        [("reference", [stable, draft]), ("series", bounds)],
        [
            (f"stable: {', '.join(rule.stable.models)}", stable),
            (f"draft: {', '.join(rule.draft.models)}", draft),
        ],
    )
    return t"<section><h3>{quality.rule}</h3>{chart}</section>"


def _build_pair(pair: Pair) -> Template:
    *earlier, last = [
        _build_text(f"{message['role']}: " * (len(pair.messages) > 1) + message["text"])
        for message in pair.messages
    ] or [t""]
    history = (
        t"<details><summary>Earlier messages ({len(earlier)})</summary>{earlier}</details>"
        if earlier
        else None
    )
    expected = "; ".join(f"{name} {value!r}" for name, value in (pair.expected or {}).items())
    reason = _REASONS.get(pair.result.reason, pair.result.reason)
    if pair.result.outcome is None and pair.result.reason == JUDGE_REASON:
        reason = "no readable verdict"
    return t"""<article><h3>{pair.case or pair.intent or "Request"}
<span class="muted">· {pair.rule} · {reason}</span></h3>
{history}{last}{t"<p>Expected: {expected}</p>" if expected else None}
<div class="columns">{_build_side("Stable", pair.stable)}{_build_side("Draft", pair.draft)}</div></article>"""


def _build_side(role: str, result: ModelResult) -> Template:
    text = f"No answer: {result.error}" if result.answer.failure else format_answer(result.answer)
    return t'<div><h4>{role} <span class="muted">{result.model}</span></h4>{_build_text(text)}</div>'


def _build_text(text: str) -> Template:
    return t'<pre tabindex="0">{shorten_text(text, MAX_TEXT_LENGTH)}</pre>'
