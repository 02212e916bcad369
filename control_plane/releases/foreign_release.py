"""Foreign releases: those in etcd that the database lacks, for example after a database restore."""

import json
from contextlib import suppress

from pydantic import ValidationError
from sqlalchemy.orm import Session

from control_plane.analysis.stats.shadow_forecast import DEFAULT_CAP
from control_plane.common.errors import ConflictError, Message
from control_plane.common.views import View
from control_plane.namespaces import Namespace
from control_plane.releases.release_log import CanaryArm, LiveRelease
from control_plane.releases.shadow_settings import ShadowSettings
from control_plane.versions import store
from control_plane.versions.changes import ConfigChange, diff_configs
from control_plane.versions.tables import Version, VersionStanding
from runtime_agent.protocol.release import get_published_arm, parse_release
from runtime_agent.rules import validate_config


class ForeignReleaseView(View):
    """A release in etcd that is newer than the database's latest."""

    sequence: int
    stable_version: int
    canary_version: int | None
    shadow_version: int | None = None
    changes: list[ConfigChange]
    """The changes from the database's stable version to etcd's."""


class ForeignRelease:
    """The foreign release recorded on a namespace. The constructor raises ConflictError if there is none."""

    def __init__(self, namespace: Namespace) -> None:
        if namespace.foreign_release is None:
            raise ConflictError("no_conflict", Message("etcd holds no release that the database lacks."))
        self._namespace = namespace
        self._fields = json.loads(namespace.foreign_release)
        self.release = parse_release(namespace.foreign_release, namespace.name)

    def to_view(self, live: LiveRelease | None) -> ForeignReleaseView:
        """Return the API view, with the changes relative to `live`."""
        return ForeignReleaseView(
            sequence=self.release.sequence,
            stable_version=self.release.stable.version,
            canary_version=self.release.canary.version if self.release.canary else None,
            shadow_version=self.release.shadow.arm.version if self.release.shadow else None,
            changes=diff_configs(
                store.decode_config_data(live.stable if live else None),
                get_published_arm(self._fields["stable"])["config"],
            ),
        )

    def adopt_arms(
        self, session: Session, live: LiveRelease | None, author: str
    ) -> tuple[Version, CanaryArm | None]:
        """Return the stable version and the canary arm, storing the versions that the database lacks."""
        stable = self._adopt_version(session, "stable", live.stable if live else None, author)
        if stage := self.release.shadow:
            fields = self._fields["shadow"]
            shadow = ShadowSettings(percent=stage.percent, judge=stage.judge, cap=DEFAULT_CAP)
            with suppress(ValidationError):  # agents do not validate `cap`
                shadow = ShadowSettings.model_validate(fields)
            return stable, CanaryArm(
                self._adopt_version(session, "shadow", stable, author), 0.0, fields["salt"], shadow
            )
        if self.release.canary is None:
            return stable, None
        version = self._adopt_version(session, "canary", stable, author)
        return stable, CanaryArm(version, self.release.canary_buckets / 100, self.release.salt)

    def clear_conflict(self) -> None:
        """Allow the next release to overwrite this one, and prevent reuse of its version numbers."""
        namespace = self._namespace
        numbers = [arm.version for arm in (self.release.stable, self.release.trial_arm) if arm]
        namespace.last_version = max(namespace.last_version, self.release.last_version, *numbers)
        namespace.settled_sequence = max(namespace.settled_sequence, self.release.sequence)
        namespace.foreign_sequence = namespace.foreign_release = None

    def _adopt_version(self, session: Session, arm: str, base: Version | None, author: str) -> Version:
        fields = get_published_arm(self._fields[arm])
        number, config = int(fields["version"]), validate_config(fields["config"])
        existing = session.get(Version, (self._namespace.name, number))
        standing = VersionStanding.STABLE if arm == "stable" else VersionStanding.CANARY
        if (
            existing
            and existing.hash == config.hash
            and existing.standing in (VersionStanding.CANARY, standing)
        ):
            return existing
        # The rollback stack is ordered by version number, so etcd's number is kept only if it is unused and
        # above the base's.
        keeps_number = existing is None and number > (base.number if base else 0)
        return store.add_version(
            session,
            self._namespace,
            config,
            source=json.dumps(config.data, indent=2, ensure_ascii=False) + "\n",
            base=base,
            standing=standing,
            author=author,
            reason=f"Adopted from etcd, where it was version {number}",
            number=number if keeps_number else None,
        )
