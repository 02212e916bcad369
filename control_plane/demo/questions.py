"""Simulated troubleshooting questions.

Run as a module, it prints the outcomes from which `gearplane train --route troubleshooting --slow-share 27`
fits the scorer in config.yaml.
"""

import json
from itertools import product

_PHRASINGS = (
    "I need help with {}.",
    "Why does {} fail?",
    "Since yesterday, {} shows an error.",
    "Can you check {} for me?",
    "Something is wrong with {}, please diagnose it.",
    "Our team is blocked by {}.",
)
_EASY_TOPICS = (
    *("my password", "the dark theme", "my avatar", "the newsletter", "the mobile app", "my username"),
    *("the search box", "the language menu", "my signature", "the calendar", "the tutorial", "my bookmarks"),
)
_HARD_TOPICS = ("my refund", "the invoice", "our SAML certificate", "the webhook", "our data migration")

# The topic alone decides where the model `small` fails, which only a trained scorer can know.
EASY_QUESTIONS = tuple(phrasing.format(topic) for phrasing, topic in product(_PHRASINGS, _EASY_TOPICS))
HARD_QUESTIONS = tuple(phrasing.format(topic) for phrasing, topic in product(_PHRASINGS, _HARD_TOPICS))

if __name__ == "__main__":
    for question in (*EASY_QUESTIONS, *HARD_QUESTIONS):
        print(json.dumps({"prompt": question, "fast": question in EASY_QUESTIONS, "slow": True}))
