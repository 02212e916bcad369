"""Tokens for Azure, AWS and Google, which each vendor's own library obtains and refreshes."""

import math
import re
import time
from collections.abc import Callable
from datetime import UTC
from functools import cache
from typing import Any, Literal, NamedTuple

import msgspec

from runtime_agent.common import forks
from runtime_agent.common.background import BackgroundLoop, OutageLogger
from runtime_agent.errors import AttemptFault
from runtime_agent.transport.interfaces import HttpAddress

type CloudName = Literal["azure", "aws", "google"]

# The libraries cache their tokens, and renew them some minutes before they expire.
REFRESH_INTERVAL_S = 10.0
_AZURE_SCOPE = "https://cognitiveservices.azure.com/.default"
_GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_BEDROCK_HOST = re.compile(r"(bedrock-mantle|bedrock)[a-z-]*\.([a-z0-9-]+)\.")


class _Token(NamedTuple):
    value: str  # a bearer token, or AWS's session token
    expires_at: float = math.inf
    aws_key: str | None = None  # "key id:secret"
    aws_region: str | None = None


class CloudCredentials:
    """Holds a current token. A thread refreshes it, so no request waits for a token server."""

    def __init__(self, name: CloudName) -> None:
        self.name = name
        self._create_fetcher = _FETCHER_FACTORIES[name]
        self._fetch_token = self._create_fetcher()
        self._token: _Token | None = None
        self._outage = OutageLogger(f"getting a token for `auth: {name}`")
        self._loop = BackgroundLoop(f"{name}-token", self._refresh_token)
        self._refresh_token()
        self._loop.start()
        forks.register_component(self)

    def after_fork(self) -> None:
        """Replace the library's client, whose connections and locks are the parent's."""
        forks.leak_reference(self._fetch_token)
        self._fetch_token = self._create_fetcher()
        self._loop.after_fork()

    @property
    def secrets(self) -> list[str]:
        """The current token's parts, to redact from a provider's messages."""
        token = self._token
        return (
            [secret for secret in (token.value, *(token.aws_key or "").split(":")) if secret] if token else []
        )

    def authorize_address(self, address: HttpAddress) -> HttpAddress:
        """Return `address` with the current token. Raises `AttemptFault` if there is no valid one."""
        token = self._token
        if token is None or token.expires_at <= time.time():
            raise AttemptFault("auth", f"auth (no valid {self.name} token; the log has the cause)")
        if token.aws_key is None:
            return msgspec.structs.replace(
                address, headers=(*address.headers, f"Authorization: Bearer {token.value}")
            )
        host = _BEDROCK_HOST.search(address.base_url)
        service, region = host.groups() if host else ("bedrock", token.aws_region)
        if region is None:
            raise AttemptFault("auth", "auth (base_url names no AWS region, and none is configured)")
        session_headers = (f"X-Amz-Security-Token: {token.value}",) if token.value else ()
        signing = f"aws:amz:{region}:{service}", token.aws_key
        return msgspec.structs.replace(
            address, headers=(*address.headers, *session_headers), aws_signing=signing
        )

    def _refresh_token(self) -> float:
        try:
            self._token = self._fetch_token()
        except Exception as error:  # each library has many types
            self._outage.record_failure(f"{type(error).__name__}: {error}")
        else:
            self._outage.record_recovery()
        return REFRESH_INTERVAL_S


@cache
def get_cloud_credentials(name: CloudName) -> CloudCredentials:
    """Return this process's credentials for a cloud. Raises `ValueError` if its library is not installed."""
    try:
        return CloudCredentials(name)
    except ImportError:
        raise ValueError(
            f'`auth: {name}` needs the {name} extra; in a clone of Gearplane, run: pip install ".[{name}]"'
        ) from None


def _create_azure_fetcher() -> Callable[[], _Token]:
    from azure.identity import DefaultAzureCredential

    get_credential = cache(DefaultAzureCredential)

    def fetch_token() -> _Token:
        token = get_credential().get_token(_AZURE_SCOPE)
        return _Token(token.token, token.expires_on)

    return fetch_token


def _create_aws_fetcher() -> Callable[[], _Token]:
    import boto3

    session = boto3.Session()

    def fetch_token() -> _Token:
        if (credentials := session.get_credentials()) is None:
            raise LookupError("boto3 found no credentials")
        key_id, secret, session_token, *_ = credentials.get_frozen_credentials()
        return _Token(session_token or "", aws_key=f"{key_id}:{secret}", aws_region=session.region_name)

    return fetch_token


def _create_google_fetcher() -> Callable[[], _Token]:
    import google.auth
    from google.auth.credentials import TokenState
    from google.auth.transport.requests import Request

    get_credentials: Callable[[], Any] = cache(lambda: google.auth.default(scopes=[_GOOGLE_SCOPE])[0])

    def fetch_token() -> _Token:
        credentials = get_credentials()
        if credentials.token_state != TokenState.FRESH:
            credentials.refresh(Request())
        expiry = credentials.expiry
        return _Token(credentials.token, expiry.replace(tzinfo=UTC).timestamp() if expiry else math.inf)

    return fetch_token


_FETCHER_FACTORIES = {
    "azure": _create_azure_fetcher,
    "aws": _create_aws_fetcher,
    "google": _create_google_fetcher,
}
