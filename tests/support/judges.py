"""Fake judges, as script steps of a `FakeProvider`."""

import json

from runtime_agent.testing import Say


def read_judge_data(request):
    """Return the JSON object that a request to the judge holds."""
    return json.loads(request.body["messages"][1]["content"])


def prefer_real_answer(request):
    """Prefer the answer that is not nonsense. Anything else is a tie."""
    data = read_judge_data(request)
    is_first_nonsense, is_second_nonsense = ("asdf" in data[name] for name in ("answer_A", "answer_B"))
    verdict = "tie" if is_first_nonsense == is_second_nonsense else "B" if is_first_nonsense else "A"
    return Say(f"One of them is clearer.\nVerdict: {verdict}", input_tokens=300, output_tokens=20)
