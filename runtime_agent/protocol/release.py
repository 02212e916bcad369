"""Parses a serialized release into the compiled arms that serve requests."""

import re
from collections.abc import Iterable
from dataclasses import replace
from hashlib import sha256
from typing import Annotated, Any

import msgspec

from runtime_agent.errors import ConfigError, Problem
from runtime_agent.routing.buckets import compute_bucket
from runtime_agent.routing.decisions import Arm, ArmRole
from runtime_agent.rules import normalization, schema
from runtime_agent.rules.config import compute_content_hash, validate_config
from runtime_agent.rules.ruleset import BUCKET_COUNT

RELEASE_FORMAT = 1
KEY_PREFIX = "/gearplane/"
DEFAULT_NAMESPACE = "default"
NAMESPACE_PATTERN = re.compile(r"[a-z0-9][a-z0-9_-]{0,62}")
NAMESPACE_REQUIREMENT = (
    "a namespace is 1 to 63 lower-case letters, digits, '-' and '_', and starts with a letter or digit"
)
# Fits two configs of the maximum size, and is below etcd's request limit of 1.5 MiB.
MAX_RELEASE_BYTES = 2 * normalization.MAX_DATA_BYTES + 64 * 1024
# No server writes a higher sequence. An agent that applied a mistyped one would reject every later release.
MAX_SEQUENCE = 2**43


class ShadowStage(msgspec.Struct, frozen=True):
    """A draft that serves nobody. It is compared with stable on `percent` of the requests that it changes."""

    arm: Arm
    percent: float
    judge: str  # a model of stable's pool, or else of the draft's


class CompiledRelease(msgspec.Struct, frozen=True):
    """A validated, compiled release. `canary_error` is why its canary or shadow arm was dropped."""

    sequence: int
    action: str
    last_version: int
    stable: Arm
    canary: Arm | None = None
    canary_buckets: int = 0
    salt: str = ""
    canary_error: str | None = None
    shadow: ShadowStage | None = None

    def select_arm(self, key: str | None) -> Arm:
        """Return the arm that serves `key`. The choice is random if `key` is None."""
        if self.canary is not None and compute_bucket(self.salt, key) < self.canary_buckets:
            return self.canary
        return self.stable

    @property
    def arms(self) -> tuple[Arm, ...]:
        """The stable arm, followed by the canary arm if there is one."""
        return (self.stable,) if self.canary is None else (self.stable, self.canary)

    @property
    def trial_arm(self) -> Arm | None:
        """The canary or the shadow arm. A release has at most one of them."""
        return self.shadow.arm if self.shadow else self.canary

    def drop_canary(self, reason: str) -> CompiledRelease:
        """Return a copy whose stable arm serves all traffic, with `reason` as `canary_error`."""
        stable = msgspec.structs.replace(self.stable, share=1.0)
        return CompiledRelease(self.sequence, self.action, self.last_version, stable, canary_error=reason)


class InvalidReleaseError(ConfigError):
    """A release failed validation. `sequence` is its declared sequence, or None if that is not known."""

    sequence: int | None = None


class _SequenceField(msgspec.Struct):
    sequence: Annotated[int, msgspec.Meta(ge=0, le=2**53)]


def peek_sequence(value: bytes) -> int | None:
    """Return the sequence in `value` without validating other fields, or None if it cannot be decoded."""
    try:
        return msgspec.json.decode(value, type=_SequenceField).sequence
    except msgspec.DecodeError, ValueError, RecursionError:
        return None


def get_release_key(namespace: str) -> str:
    """Return the etcd key that holds the release of `namespace`."""
    return f"{KEY_PREFIX}{namespace}/release"


def parse_release(value: bytes, namespace: str, known_arms: Iterable[Arm] = ()) -> CompiledRelease:
    """Validate and compile a serialized release.

    A config with the same content as one of `known_arms` is not validated or compiled again. An invalid
    canary is dropped and reported in `canary_error`; any other problem raises `InvalidReleaseError`.
    """
    arms_by_hash = {arm.hash: arm for arm in known_arms}
    fields = _parse_envelope(value, namespace)
    sequence = fields["sequence"]
    try:
        stable = _parse_arm(fields, "stable", arms_by_hash)
    except ConfigError as error:
        release_error = InvalidReleaseError(error.problems)
        release_error.sequence = sequence
        raise release_error from None
    release = CompiledRelease(sequence, fields["action"], fields["last_version"], stable)
    name = "shadow" if fields.get("canary") is None else "canary"
    if fields.get(name) is None:
        return release
    try:
        if problems := schema.CANARY_SCHEMA.find_problems(fields[name]):
            raise ConfigError(_prefix_paths(problems, name))
        canary = _parse_arm(fields, name, arms_by_hash)
    except ConfigError as error:
        return release.drop_canary(str(error))
    if name == "shadow":
        arm = msgspec.structs.replace(canary, role=ArmRole.SHADOW, share=0.0)
        stage = ShadowStage(arm, fields[name]["percent"], fields[name].get("judge", ""))
        return msgspec.structs.replace(release, shadow=stage)
    bucket_count = round(fields["canary"]["percent"] * BUCKET_COUNT / 100)
    return msgspec.structs.replace(
        release,
        stable=msgspec.structs.replace(stable, share=1 - bucket_count / BUCKET_COUNT),
        canary=msgspec.structs.replace(canary, role=ArmRole.CANARY, share=bucket_count / BUCKET_COUNT),
        canary_buckets=bucket_count,
        salt=fields["canary"]["salt"],
    )


def get_published_arm(arm_fields: dict[str, Any]) -> dict[str, Any]:
    """Return a serialized arm with the `hash` and `config` that were published.

    While a model is disabled, those two fields hold a variant for agents that ignore `disabled_models`.
    """
    published_fields: dict[str, Any] = arm_fields.get("published", {})
    return arm_fields | published_fields


def replace_stable_arm(value: bytes, source_value: bytes) -> bytes:
    """Return the serialized release `value` with the stable arm of the release `source_value`."""
    stable = get_published_arm(msgspec.json.decode(source_value)["stable"])
    stable.pop("published", None)
    fields = msgspec.json.decode(value, type=dict[str, msgspec.Raw])
    return msgspec.json.encode(fields | {"stable": stable})


def _parse_envelope(value: bytes, namespace: str) -> Any:
    if len(value) > MAX_RELEASE_BYTES:
        raise InvalidReleaseError([Problem(f"the release is larger than {MAX_RELEASE_BYTES:,} bytes")])
    try:
        fields = msgspec.json.decode(value, type=dict)
        if fields.get("format", RELEASE_FORMAT) != RELEASE_FORMAT:
            actual = schema.quote_value(fields["format"])
            problems = [
                Problem(f"the release has format {actual}, and this Gearplane reads format {RELEASE_FORMAT}")
            ]
        else:
            problems = schema.RELEASE_SCHEMA.find_problems(
                fields | {"canary": None}
            )  # The canary is validated separately.
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        problems = [Problem(f"the release is not a JSON object: {error}")]
    if problems:
        raise InvalidReleaseError(problems)
    if fields["namespace"] != namespace:
        actual = schema.quote_value(fields["namespace"])
        raise InvalidReleaseError([Problem(f"the release belongs to the namespace {actual}", ("namespace",))])
    if fields["sequence"] > MAX_SEQUENCE:
        raise InvalidReleaseError([Problem(f"must be at most {MAX_SEQUENCE}", ("sequence",))])
    return fields | {"sequence": int(fields["sequence"]), "last_version": int(fields["last_version"])}


def _parse_arm(release: dict[str, Any], name: str, arms_by_hash: dict[str, Arm]) -> Arm:
    fields = get_published_arm(release[name])
    known_arm, digest, encoding_digest = (
        arms_by_hash.get(fields["hash"]),
        fields["hash"],
        _compute_encoding_digest(fields["config"]),
    )
    try:
        if known_arm and (
            known_arm.encoding_digest == encoding_digest or compute_content_hash(fields["config"]) == digest
        ):
            rules = known_arm.rules
        else:
            config = validate_config(fields["config"])
            rules, digest = config.rules, config.hash
    except ConfigError as error:
        raise ConfigError(_prefix_paths(error.problems, name, "config")) from None
    if digest != fields["hash"]:
        raise ConfigError([Problem("does not match the config; was the key edited by hand?", (name, "hash"))])
    return Arm(
        rules,
        int(fields["version"]),
        digest,
        release["sequence"],
        encoding_digest=encoding_digest or b"",
        disabled_models=frozenset(release.get("disabled_models", ())),
    )


def _compute_encoding_digest(config: Any) -> bytes | None:
    try:
        return sha256(msgspec.json.encode(config)).digest()
    except RecursionError:
        return None


def _prefix_paths(problems: Iterable[Problem], *parents: str) -> list[Problem]:
    return [replace(problem, path=(*parents, *problem.path)) for problem in problems]
