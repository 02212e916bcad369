"""Stores the live release, and decides whether an update replaces it."""

import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple

from runtime_agent.common import forks
from runtime_agent.common.background import log
from runtime_agent.common.gil_yield import enable_gil_yield
from runtime_agent.errors import ConfigError
from runtime_agent.protocol.release import (
    CompiledRelease,
    InvalidReleaseError,
    parse_release,
    peek_sequence,
    replace_stable_arm,
)
from runtime_agent.routing.decisions import Arm
from runtime_agent.sources.cache import DocumentCache
from runtime_agent.sources.checkpoint import Checkpoint

_MAX_REFUSED_VERSIONS = 16


class ReleaseRejection(NamedTuple):
    """The reason that the source's release, or its canary, is not served. `release` is its sequence."""

    reason: str
    release: int | None = None


class ReleaseStore:
    """The live release of one namespace.

    A request reads `live` once, without a lock, so it never blocks on an update or sees a partial one.
    """

    def __init__(
        self, namespace: str, cache: DocumentCache | None, checkpoint: Checkpoint | None = None
    ) -> None:
        self.checkpoint = checkpoint or Checkpoint()
        self.namespace = namespace
        self.live: CompiledRelease | None = None
        self.rejection: ReleaseRejection | None = None
        self.on_change: Callable[[], None] = lambda: None
        self._bound_providers: Collection[str] | None = None  # None for a routing-only agent
        # A release that was rejected, or whose canary was dropped, because a provider is not bound.
        self._deferred_value: bytes | None = None
        self._previous_arms: tuple[Arm, ...] = ()  # kept compiled for fast rollback
        # For each refused stable version, by number and hash, the release whose stable arm served instead.
        self._substitutes: dict[tuple[int, str], bytes] = {}
        self._cache = cache
        self._live_value: bytes | None = None
        self._lock = threading.RLock()
        forks.register_component(self)

    def after_fork(self) -> None:
        """Replace the lock, which another thread may have held at the fork."""
        self._lock = threading.RLock()

    @property
    def live_sequence(self) -> int | None:
        """The sequence of the live release, or None if there is none."""
        return self.live.sequence if self.live else None

    def load_cached_release(self) -> None:
        """Activate the newer of the cached and the checkpoint's release, so the sequence never decreases."""
        inherited_value = self.checkpoint.release
        if self._cache:
            try:
                if value := self._cache.load_value():
                    self._try_activate(parse_release(value, self.namespace), value)
            except ConfigError as error:
                self._cache.is_usable = False
                log.warning("ignoring the cached release in %s: %s", self._cache.path, error)
        if inherited_value and not (
            self.live and self.live.sequence >= (peek_sequence(inherited_value) or 0)
        ):
            self.apply_update(inherited_value)

    def close(self) -> None:
        """Stop maintaining the cache."""
        if self._cache:
            self._cache.close()

    def apply_update(self, value: bytes) -> None:
        """Validate and activate the serialized release `value`. On failure, set `rejection`."""
        with self._lock:
            live = self.live
            if live and value == self._live_value and not live.canary_error:
                self._deferred_value = None
                self._set_rejection(None)
                return
            known_arms = (*self._previous_arms, live.stable, live.trial_arm or live.stable) if live else ()
            try:
                with enable_gil_yield(enabled=live is not None):
                    release = parse_release(value, self.namespace, known_arms)
            except InvalidReleaseError as error:
                self._deferred_value = None
                self._refuse_stable(value, ReleaseRejection(str(error), error.sequence), self._live_value)
                return
            # Accept an equal sequence: the repair of a manually edited key has the same sequence.
            if live and release.sequence < live.sequence:
                self.reject_update(
                    f"release {release.sequence} is older than the applied release {live.sequence}",
                    release.sequence,
                )
                return
            self._try_activate(release, value)

    def set_bound_providers(self, providers: Collection[str]) -> None:
        """Set the providers that the agent can call, and retry a release deferred for a missing binding."""
        with self._lock:
            self._bound_providers = providers
            if self._deferred_value:
                self.apply_update(self._deferred_value)
            self.on_change()

    def reject_update(self, reason: str, release: int | None = None) -> None:
        """Record that an update was rejected for `reason`. `release` is its sequence, if known."""
        with self._lock:
            self._deferred_value = None
            self._set_rejection(ReleaseRejection(reason, release))

    def _try_activate(self, release: CompiledRelease, value: bytes) -> None:
        self._deferred_value = None
        if binding_error := self._check_stable_bindings(release.stable):
            assert self._live_value is not None
            self._deferred_value = value
            key = release.stable.version, release.stable.hash
            substitute = self._substitutes.setdefault(key, self._live_value)
            if len(self._substitutes) > _MAX_REFUSED_VERSIONS:
                del self._substitutes[next(iter(self._substitutes))]
            self._refuse_stable(value, ReleaseRejection(binding_error, release.sequence), substitute)
            return
        self._substitutes.pop((release.stable.version, release.stable.hash), None)
        if release.trial_arm and (binding_error := self._check_bindings(release.trial_arm)):
            self._deferred_value = value
            release = release.drop_canary(binding_error)
        self._activate_release(release, value, _get_canary_rejection(release))

    def _check_stable_bindings(self, stable: Arm) -> str | None:
        """Return why `stable` is refused, or None.

        A first release is never refused. Nor is a rollback to a version that this agent has not refused
        before, if each route has a bound model.
        """
        if self.live is None or (binding_error := self._check_bindings(stable)) is None:
            return None
        is_usable_rollback = (
            stable.version < self.live.stable.version
            and (stable.version, stable.hash) not in self._substitutes
            and stable.rules.can_serve_with(set(self._bound_providers or ()))
        )
        return None if is_usable_rollback else binding_error

    def _refuse_stable(self, value: bytes, rejection: ReleaseRejection, substitute: bytes | None) -> None:
        """Apply the canary and the disabled models of `value`, with the stable arm of `substitute`."""
        live = self.live
        if live and substitute and rejection.release and rejection.release >= live.sequence:
            with suppress(InvalidReleaseError), enable_gil_yield(enabled=True):
                value = replace_stable_arm(value, substitute)
                release = parse_release(value, self.namespace, (*self._previous_arms, *live.arms))
                if release.trial_arm and (binding_error := self._check_bindings(release.trial_arm)):
                    release = release.drop_canary(binding_error)
                if _get_routing_state(release) != _get_routing_state(live):
                    self._activate_release(release, value, rejection)
        self._set_rejection(rejection)

    def _activate_release(
        self, release: CompiledRelease, value: bytes, rejection: ReleaseRejection | None
    ) -> None:
        self._swap_release(release, value, rejection)
        self.checkpoint.release = value
        if self._cache:
            self._cache.store_value(value, release.sequence)

    def _check_bindings(self, arm: Arm) -> str | None:
        """Return a message that names the unbound providers of `arm`, or None if it can be served."""
        if self._bound_providers is None or (
            self.live and arm.hash in [served.hash for served in self.live.arms]
        ):
            return None
        required = arm.rules.get_used_providers()
        if missing := ", ".join(sorted(required.difference(self._bound_providers))):
            return f"version {arm.version} routes to a provider that this service has not bound: {missing}"
        return None

    def _swap_release(
        self, release: CompiledRelease, value: bytes, rejection: ReleaseRejection | None = None
    ) -> None:
        if self.live and self.live.stable.hash != release.stable.hash:
            self._previous_arms = (self.live.stable,)
        self.live, self._live_value = release, value
        log.info(
            "serving release %d of %s (version %d)", release.sequence, self.namespace, release.stable.version
        )
        self._set_rejection(rejection)
        self.on_change()

    def _set_rejection(self, rejection: ReleaseRejection | None) -> None:
        if rejection == self.rejection:
            return
        self.rejection = rejection
        if rejection and self.live:
            log.warning(
                "rejected an update of %s, and still serving version %d: %s",
                self.namespace,
                self.live.stable.version,
                rejection.reason,
            )
        self.on_change()


def _get_routing_state(release: CompiledRelease) -> object:
    """Return a value that is equal for two releases if they route each request alike."""
    arms = [(arm.version, arm.hash, arm.disabled_models) for arm in release.arms]
    return arms, release.canary_buckets, release.salt, release.shadow and release.shadow.arm.version


def _get_canary_rejection(release: CompiledRelease) -> ReleaseRejection | None:
    if release.canary_error is None:
        return None
    return ReleaseRejection(f"the canary is unusable: {release.canary_error}", release.sequence)
