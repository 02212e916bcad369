"""The vendors' HTTP APIs on top of the call path. The gateway and the SDKs' HTTP clients both serve them."""
