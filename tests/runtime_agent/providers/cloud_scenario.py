"""Calls a fake provider with a vendor's credential library and a local token server, and prints the result.

Run it in a network namespace: the libraries look for metadata servers.
"""

import json
import os
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from werkzeug import Request, Response

from runtime_agent import Agent
from runtime_agent.providers import credentials
from runtime_agent.testing import Fail, FakeProvider
from tests.runtime_agent.call_styles import CHAT_REQUEST, build_chain_config
from tests.runtime_agent.gateway.process import write_json
from tests.support.synchronization import wait_until
from tests.support.wsgi import serve_wsgi_app

LIFETIME_S = 100  # short enough that each library renews its token whenever it is asked


class TokenServer:
    token = None  # None while it is down

    @Request.application
    def __call__(self, request):
        if self.token is None:
            return Response("{}", 400, mimetype="application/json")
        oauth = {
            "access_token": self.token,
            "expires_in": LIFETIME_S,
            "expires_on": int(time.time()) + LIFETIME_S,
        }
        expiration = (datetime.now(UTC) + timedelta(seconds=LIFETIME_S)).isoformat()
        aws = {
            "AccessKeyId": "AKID",
            "SecretAccessKey": "a/secret+key",
            "Token": self.token,
            "Expiration": expiration,
        }
        return Response(
            json.dumps(oauth | aws | {"token_type": "Bearer", "resource": "any"}), mimetype="application/json"
        )


def configure_libraries(token_url, directory):
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {
        "type": "service_account",
        "project_id": "p",
        "client_email": "a@p.example",
        "token_uri": token_url,
    }
    os.environ.update(
        GOOGLE_APPLICATION_CREDENTIALS=str(
            write_json(directory / "key.json", account | {"private_key": key.decode()})
        ),
        AWS_CONTAINER_CREDENTIALS_FULL_URI=token_url,
        AWS_DEFAULT_REGION="eu-west-1",
        AZURE_TOKEN_CREDENTIALS="ManagedIdentityCredential",
        IDENTITY_ENDPOINT=token_url,
        IDENTITY_HEADER="header",
    )


def is_signature_valid(received, url):
    """Check libcurl's signature with botocore's."""
    fields = dict(
        part.split("=", 1) for part in received.headers["authorization"].replace(",", "").split()[1:]
    )
    headers = {name: received.headers[name] for name in fields["SignedHeaders"].split(";")}
    content = json.dumps(received.body, separators=(",", ":")).encode()
    request = AWSRequest("POST", url.removesuffix("/v1") + received.path, headers, content)
    request.context["timestamp"] = received.headers["x-amz-date"]
    signer = SigV4Auth(Credentials("AKID", "a/secret+key"), "bedrock", "eu-west-1")
    return fields["Signature"] == signer.signature(
        signer.string_to_sign(request, signer.canonical_request(request)), request
    )


def run_scenario(cloud, directory):
    credentials.REFRESH_INTERVAL_S, token_server = 0.05, TokenServer()
    config = build_chain_config(first={"breaker": {"recovery_s": 0.1}}, second={"provider": "plain"})
    with serve_wsgi_app(token_server) as token_url, FakeProvider() as provider:
        configure_libraries(token_url, directory)
        providers = {
            "cloud": provider.binding | {"auth": cloud, "api": "messages"},
            "plain": provider.binding,
        }
        with Agent.from_file(write_json(directory / "routing.json", config), providers=providers) as agent:

            def is_sent(token):
                return agent.complete(CHAT_REQUEST).model == "first" and token in str(
                    provider.requests[-1].headers
                )

            result = {"fallback_reason": agent.complete(CHAT_REQUEST).fallback_reason}
            for token in ("token-one", "token-two"):
                token_server.token = token
                wait_until(lambda token=token: is_sent(token))
            received, token_server.token = provider.requests[-1], None
            result["survives_token_outage"] = all(is_sent("token-two") for _ in range(20))
            provider.script("first", Fail(503))
            agent.complete(CHAT_REQUEST)
            result["leaks_to_fallback"] = "authorization" in provider.requests[-1].headers
        is_valid = (
            is_signature_valid(received, provider.url)
            if cloud == "aws"
            else received.headers["authorization"] == "Bearer token-two"
        )
        return result | {
            "is_authorized": is_valid,
            "path": received.path,
            "version": received.body.get("anthropic_version"),
        }


if __name__ == "__main__":
    print(json.dumps(run_scenario(sys.argv[1], Path(sys.argv[2]))))
