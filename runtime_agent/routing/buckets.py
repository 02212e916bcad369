"""The deterministic hash that assigns keys to canaries and splits. docs/delivery.md has test vectors."""

import random
from hashlib import sha256

from runtime_agent.rules.ruleset import BUCKET_COUNT

# A private random.Random would repeat its sequence in forked workers, and the module-level generator depends
# on the service's seed.
_random = random.SystemRandom()


def compute_bucket(salt: str, key: str | None) -> int:
    """Return a bucket in `range(BUCKET_COUNT)`: deterministic for a `key`, random if `key` is None."""
    if key is None:
        return int(_random.random() * BUCKET_COUNT)
    digest = sha256(f"{salt}:{key}".encode(errors="surrogatepass")).digest()
    return int.from_bytes(digest[:8]) % BUCKET_COUNT
