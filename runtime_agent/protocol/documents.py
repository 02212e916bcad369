"""The names of the documents that the control plane delivers. Each is a JSON object with a `sequence`."""

RELEASE_DOCUMENT = "release"
KEYS_DOCUMENT = "keys"
