"""Validates provider settings, and builds an endpoint for each provider name."""

import importlib
import os
import re
import ssl
from collections.abc import Iterator, Mapping
from contextlib import suppress
from hashlib import blake2s
from pathlib import Path
from typing import Annotated, Any, cast, get_args
from urllib.parse import SplitResult, parse_qsl, urlencode, urlsplit

import certifi
import msgspec

from runtime_agent.common.messages import Message
from runtime_agent.errors import ConfigError, Problem
from runtime_agent.providers.credentials import CloudCredentials, CloudName, get_cloud_credentials
from runtime_agent.providers.endpoint import Endpoint, EndpointPool, EndpointsByProvider, PoolMember
from runtime_agent.providers.proxies import get_proxy_url
from runtime_agent.providers.variables import expand_variables, parse_variable_name
from runtime_agent.rules import document, syntax_hints
from runtime_agent.rules.normalization import EXTENSION_PREFIX
from runtime_agent.rules.schema import format_suggestion
from runtime_agent.transport.interfaces import HttpAddress

_PROVIDER_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_HEADER_NAME = re.compile(r"[A-Za-z0-9_-]+")
_VARIABLE_NAME = re.compile(r"[A-Z_][A-Z0-9_]*")
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_RESERVED_PARAMS = {"model", "messages", "input", "stream", "stream_options"}
_EXPANDED_FIELDS = {"base_url", "api_key", "api_key_header", "headers", "query", "ca_file"}
_MIN_SECRET_LENGTH = 8
_API_NAMES = ("chat", "responses", "messages")
_API_PATH = re.compile(r"/(chat/completions|responses|messages)$")
_MAX_POOL_SIZE = 256
# An endpoint that sets a field of one of these groups inherits none of that group.
_ALTERNATIVE_FIELDS = ({"api_key", "api_key_env", "auth"}, {"base_url", "call"})

_Limit = Annotated[int, msgspec.Meta(ge=1, le=10**15)]


class _ProviderFields(msgspec.Struct):
    base_url: str | None = None  # what precedes `/chat/completions`, `/responses` or `/messages`
    call: Any = None  # in Python, a callable in place of `base_url`
    api_key: str | None = None  # the key
    api_key_env: str | None = None  # the variable that holds the key
    api_key_header: str | None = None  # a header other than `Authorization`, such as Azure's `api-key`
    headers: dict[str, str] = {}  # added to each request, as is `X-Gearplane-Attempt`
    query: dict[str, str | int] = {}  # added to each request
    ca_file: str | None = None  # default: `SSL_CERT_FILE`, `REQUESTS_CA_BUNDLE`, `CURL_CA_BUNDLE`, certifi
    allow_params: frozenset[str] = frozenset()  # further fields that a model's `params` may set
    stream_usage: bool = True  # `false` for a server that refuses `stream_options`
    api: str | list[str] = "chat"  # the formats that it speaks: `chat` (default), `responses`, `messages`
    auth: str | None = None  # cloud credentials in place of a key: `azure`, `aws` or `google`
    rpm: _Limit | None = None  # the most attempts in the last 60 s, for all models together
    tpm: _Limit | None = None  # the most tokens in the last 60 s; an attempt reserves its output limit
    max_concurrent: _Limit | None = None  # the most running attempts, streams included
    weight: Annotated[float, msgspec.Meta(ge=0, le=10**9)] = 1.0  # default: 1; 0 drains an endpoint
    name: str | None = None  # its id; default: the provider and a digest of `base_url` and `api_key_env`


def parse_providers_file(text: str, env: Mapping[str, str], directory: Path) -> EndpointsByProvider:
    """Parse a providers file. Raises `ConfigError`, which never quotes a key."""
    try:
        data = document.parse_document(text)
    except ConfigError as error:
        raise ConfigError(map(_redact_problem, error.problems)) from None
    problems = [Problem("it must map each provider's name to its base_url and key")]
    entries = data.items() if isinstance(data, dict) else ()
    if providers := {name: settings for name, settings in entries if not _is_extension(name, settings)}:
        try:
            return build_endpoints(providers, env, directory)
        except ConfigError as error:
            problems = document.locate_problems(error.problems, text)
    hint = syntax_hints.find_yaml_hint(text)
    raise ConfigError([hint, *problems] if hint else problems)


def _is_extension(name: str, settings: Any) -> bool:
    """An entry with an address is always a provider, because "x-ai" is a vendor's name."""
    has_base_url = isinstance(settings, dict) and ("base_url" in settings or "endpoints" in settings)
    return name.startswith(EXTENSION_PREFIX) and not has_base_url


def _redact_problem(problem: Problem) -> Problem:
    """Drop the path and any interpolated text, since either could hold a key."""
    message = problem.message
    if not (isinstance(message, Message) and all(type(value) is int for value in message.values.values())):
        message = "not valid YAML or JSON; check indentation, quotes and brackets"
    return Problem(message, (), problem.line, problem.column)


def build_endpoints(data: Mapping[str, Any], env: Mapping[str, str], directory: Path) -> EndpointsByProvider:
    """Build the endpoint of each provider in `data`. Raises `ConfigError` with every problem found."""
    endpoints: EndpointsByProvider = {}
    problems = []
    for name, settings in data.items():
        try:
            if not _PROVIDER_NAME.fullmatch(name):
                raise ValueError("a provider's name is up to 64 letters, digits, '.', '_' and '-'")
            endpoints[name] = _build_provider(name, settings, env, directory)
        except (ValueError, msgspec.ValidationError) as error:
            problems.append(Problem(str(error), (name if _PROVIDER_NAME.fullmatch(name) else "(name)",)))
    if problems:
        raise ConfigError(problems)
    return endpoints


def _build_provider(
    name: str, settings: Any, env: Mapping[str, str], directory: Path
) -> Endpoint | EndpointPool:
    if isinstance(settings, Mapping) and "endpoints" in settings:
        return _build_pool(name, settings, env, directory)
    fields = _parse_fields({"call": settings} if callable(settings) else settings, env)
    if fields.name is not None or fields.weight != 1:
        raise ValueError("name and weight belong to an entry of endpoints")
    endpoint = msgspec.structs.replace(_build_endpoint(fields, env, directory), id=name)
    if fields.rpm or fields.tpm or fields.max_concurrent:
        return EndpointPool((_create_member(endpoint, fields),), endpoint.apis)
    return endpoint


def _build_pool(
    name: str, settings: Mapping[str, Any], env: Mapping[str, str], directory: Path
) -> EndpointPool:
    shared = dict(settings)
    entries = shared.pop("endpoints")
    if not (isinstance(entries, list | tuple) and 0 < len(entries) <= _MAX_POOL_SIZE):
        raise ValueError(f"endpoints must be a list of 1 to {_MAX_POOL_SIZE} entries, each with a base_url")
    if "name" in shared:
        raise ValueError("name belongs to an entry of endpoints")
    members: dict[str, PoolMember] = {}
    for index, entry in enumerate(entries):
        try:
            fields = _parse_fields(_inherit_fields(shared, entry), env)
            endpoint = _build_endpoint(fields, env, directory)
            endpoint_id = _create_endpoint_id(name, fields, endpoint, members)
        except (ValueError, msgspec.ValidationError) as error:
            raise ValueError(f"endpoints[{index}]: {error}") from None
        members[endpoint_id] = _create_member(msgspec.structs.replace(endpoint, id=endpoint_id), fields)
    if not any(member.weight for member in members.values()):
        raise ValueError("at least one of endpoints must have a weight above 0")
    member_apis = [member.endpoint.apis for member in members.values()]
    if not (apis := tuple(api for api in member_apis[0] if all(api in others for others in member_apis))):
        raise ValueError("endpoints must have an api in common; make the others a provider of their own")
    return EndpointPool(tuple(members.values()), apis)


def _inherit_fields(shared: dict[str, Any], entry: Any) -> Any:
    if callable(entry):
        entry = {"call": entry}
    if not isinstance(entry, Mapping):
        return entry
    replaced = {field for group in _ALTERNATIVE_FIELDS if group & entry.keys() for field in group}
    merged = {field: value for field, value in shared.items() if field not in replaced} | dict(entry)
    for field in ("headers", "query"):
        if isinstance(shared.get(field), Mapping) and isinstance(entry.get(field), Mapping):
            own_names = {str(name).lower() for name in entry[field]}
            inherited = {
                name: value for name, value in shared[field].items() if str(name).lower() not in own_names
            }
            merged[field] = inherited | dict(entry[field])
    return merged


def _create_endpoint_id(
    provider: str, fields: _ProviderFields, endpoint: Endpoint, used_ids: Mapping[str, object]
) -> str:
    """Return the endpoint's `name`, or else an id that survives a reordering and a key's rotation."""
    if fields.name is not None:
        if not _PROVIDER_NAME.fullmatch(fields.name):
            raise ValueError("name must be up to 64 letters, digits, '.', '_' and '-'")
        if fields.name in used_ids:
            raise ValueError(f"another endpoint is named {fields.name!r}")
        return fields.name
    identity = f"{endpoint.address.base_url} {fields.api_key_env}".encode()
    base_id = f"{provider}-{blake2s(identity, digest_size=4).hexdigest()}"
    duplicate_count = sum(used_id.startswith(base_id) for used_id in used_ids)
    return f"{base_id}-{duplicate_count + 1}" if duplicate_count else base_id


def _create_member(endpoint: Endpoint, fields: _ProviderFields) -> PoolMember:
    return PoolMember(endpoint, fields.weight, fields.rpm, fields.tpm, fields.max_concurrent)


def _parse_fields(settings: Any, env: Mapping[str, str]) -> _ProviderFields:
    if not isinstance(settings, Mapping):
        raise ValueError('must be a mapping, such as {base_url: "http://127.0.0.1:8080/v1"}')
    for field in settings:
        if field == "endpoints":
            raise ValueError("endpoints cannot be nested")
        if field not in _ProviderFields.__struct_fields__:
            # `api_key:sk-...`, with no space, is a field name that holds a key.
            safe_name = re.split(r"[^A-Za-z_]", str(field))[0][:20]
            suggestion = format_suggestion(safe_name, (*_ProviderFields.__struct_fields__, "endpoints"))
            raise ValueError(f"unknown field {safe_name!r}{suggestion}")
    settings = {
        field: expand_variables(value, field, env) if field in _EXPANDED_FIELDS else value
        for field, value in settings.items()
    }
    fields = msgspec.convert(settings, _ProviderFields)
    for field in ("api_key", "api_key_env"):
        # A secret that failed to render would otherwise replace the last good key with none.
        if field in settings and not (settings[field] or "").strip():
            raise ValueError(f"{field} is empty; leave it out for a provider that needs no key")
    if reserved := fields.allow_params & _RESERVED_PARAMS:
        raise ValueError(f"allow_params cannot hold {min(reserved)!r}")
    return fields


def _build_endpoint(fields: _ProviderFields, env: Mapping[str, str], directory: Path) -> Endpoint:
    if fields.call is not None:
        if not callable(fields.call) or fields.base_url:
            raise ValueError("call must be a Python callable, in place of base_url")
        if _parse_apis(fields.api) != ("chat",) or fields.auth:
            raise ValueError("a callable takes chat requests, so it has no api or auth")
        # Imported now and not at the first call, when a fork could interrupt it. It loads asyncio.
        from runtime_agent.providers.callables import CallableEndpoint

        return CallableEndpoint(
            function=fields.call, allow_params=fields.allow_params, stream_usage=fields.stream_usage
        )
    if fields.base_url is None:
        raise ValueError('base_url is required; an entry that only holds YAML anchors must start with "x-"')
    url = _parse_base_url(fields.base_url)
    proxy_url, ca_file = get_proxy_url(url), None
    has_tls_proxy = proxy_url.lower().startswith("https://")
    if url.scheme == "https" or has_tls_proxy:
        ca_file = _resolve_ca_file(fields, directory)
    key, apis = _resolve_api_key(fields, env), _parse_apis(fields.api)
    if apis != ("chat",):
        # Imported now and not at the first call, when a fork could interrupt it.
        importlib.import_module("runtime_agent.formats.translation")
    path = _API_PATH.sub("", url.path.rstrip("/"))
    if apis == ("messages",) and not path.endswith(("/v1", "/publishers/anthropic")):
        path += "/v1"  # Anthropic's SDK adds it, so vendors document their base URLs without it
    has_default_key_header = bool(key) and fields.api_key_header is None
    query = [*parse_qsl(url.query), *fields.query.items()]
    private_values = [key, *fields.headers.values(), *(str(value) for _, value in query)]
    address = HttpAddress(
        base_url=f"{url.scheme}://{url.netloc}{path}",
        query=f"?{urlencode(query)}" if query else "",
        headers=tuple(_iter_header_lines(fields, key)),
        proxy=proxy_url,
        ca_file=ca_file,
        proxy_certificates=_read_proxy_certificates(ca_file) if has_tls_proxy else None,
    )
    return Endpoint(
        address,
        allow_params=fields.allow_params,
        stream_usage=fields.stream_usage,
        secrets=tuple(
            word for value in private_values for word in value.split() if len(word) >= _MIN_SECRET_LENGTH
        ),
        apis=apis,
        # Servers of the older Messages version read this header, and those of the newer one read the bearer.
        messages_headers=(f"x-api-key: {key.removeprefix('Bearer ')}",) if has_default_key_header else (),
        credentials=_resolve_credentials(fields.auth, key),
    )


def _parse_apis(value: str | list[str]) -> tuple[str, ...]:
    names = value.split(",") if isinstance(value, str) else value
    apis = tuple(dict.fromkeys(name.strip().lower() for name in names))
    if not apis or not set(apis) <= set(_API_NAMES):
        raise ValueError("api must be chat, responses or messages, or a list of them")
    return apis


def _resolve_credentials(auth: str | None, key: str) -> CloudCredentials | None:
    if auth is None:
        return None
    if (name := auth.strip().lower()) not in get_args(CloudName.__value__):
        raise ValueError("auth must be azure, aws or google; a key goes in api_key or api_key_env")
    if key:
        raise ValueError("give auth or a key, not both")
    return get_cloud_credentials(cast(CloudName, name))


def _parse_base_url(text: str) -> SplitResult:
    with suppress(ValueError):  # whose message would quote the address
        url = urlsplit(text.strip())
        is_plain = url.username is None and not re.search(r"[^!-~]", url.geturl())
        if url.scheme in ("http", "https") and url.hostname and url.port != 0 and is_plain:
            return url
    raise ValueError("base_url must be an address that starts with http:// or https://, with no credentials")


def _resolve_api_key(fields: _ProviderFields, env: Mapping[str, str]) -> str:
    if fields.api_key_env is None:
        return (fields.api_key or "").strip()
    if fields.api_key is not None:
        raise ValueError("give api_key or api_key_env, not both")
    name = parse_variable_name(fields.api_key_env.strip())
    if key := env.get(name, "").strip():
        return key
    if _VARIABLE_NAME.fullmatch(name):
        raise ValueError(f"the variable {name} is not set")
    raise ValueError("api_key_env must name a variable that is set; the key itself goes in api_key")


def _iter_header_lines(fields: _ProviderFields, key: str) -> Iterator[str]:
    headers = dict(fields.headers)
    if key:
        name = fields.api_key_header or "Authorization"
        headers[name] = f"Bearer {key.removeprefix('Bearer ')}" if name.lower() == "authorization" else key
    for name, value in headers.items():
        if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
            raise ValueError("a key or a header must be one line of ASCII text")
        yield f"{name}: {value}"


def _get_environment_ca_file() -> str | None:
    return next(filter(None, map(os.environ.get, _CA_VARIABLES)), None)


def _read_proxy_certificates(ca_file: str | None) -> bytes:
    """Return `ca_file` and the default authorities, since the proxy's and the provider's can differ."""
    default_file = _get_environment_ca_file() or ssl.get_default_verify_paths().cafile or certifi.where()
    try:
        return b"\n".join(Path(path).read_bytes() for path in sorted({ca_file or default_file, default_file}))
    except OSError as error:
        raise ValueError(f"cannot read the certificates in {error.filename}: {error.strerror}") from None


def _resolve_ca_file(fields: _ProviderFields, directory: Path) -> str | None:
    if fields.ca_file is None:
        return _get_environment_ca_file()
    # `Path.expanduser` raises `RuntimeError` for an unknown user.
    if not (path := directory / os.path.expanduser(fields.ca_file)).is_file():  # noqa: PTH111
        raise ValueError(f"ca_file {path} is not a file")
    return str(path)
