"""Runs oidc-provider-mock, whose 0.4.8 release reads request attributes that Authlib 1.10 lacks."""

from operator import attrgetter

from authlib.oauth2 import OAuth2Request
from oidc_provider_mock.__main__ import run

if __name__ == "__main__":
    for name in ("redirect_uri", "data"):
        setattr(OAuth2Request, name, property(attrgetter(f"payload.{name}")))
    run()
