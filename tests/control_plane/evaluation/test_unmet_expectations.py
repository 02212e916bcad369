"""`gearplane eval`, on cases whose expected answer neither config gives."""

from tests.control_plane.evaluation.test_eval import provider, run_eval, write_cases  # noqa: F401  a fixture


def test_cases_that_both_configs_miss_are_no_evidence_without_a_judge():
    write_cases(*({"prompt": f"Question {index}", "expected": "Paris"} for index in range(20)))
    result = run_eval("--no-judge")
    assert (result.exit_code, "Neither config gave any expected answer" in result.stdout) == (3, True)
    assert run_eval().exit_code == 0
