"""JSON Schemas of the model pool, the routing rules and the release."""
