"""A config shared by tests."""


def build_support_config(faq="small", **overrides):
    """Return a small valid config. `faq` is the target model of the route "questions"."""
    return {
        "models": {
            "large": {"provider": "cloud", "priority": 1, "cost_per_k": 0.02, "timeout_ms": 9000},
            "medium": {"provider": "cloud", "priority": 2, "cost_per_k": 0.005, "timeout_ms": 9000},
            "small": {"provider": "cloud", "priority": 3, "cost_per_k": 0.001, "timeout_ms": 9000},
        },
        "routes": [
            {"name": "questions", "match": {"intent": "faq"}, "target": faq},
            {"name": "reports", "match": {"intent": "report"}, "target": "large", "fallback": "medium"},
        ],
        "default": {"target": "medium", "fallback": "small"},
        **overrides,
    }
