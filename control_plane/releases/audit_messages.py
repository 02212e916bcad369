"""Translatable descriptions of audit events, for the console and for webhooks."""

from control_plane.access.permissions import ROLE_LABELS
from control_plane.audit import GUARD_ACTOR, AuditView
from control_plane.common.errors import Message
from control_plane.releases.release_log import ReleaseView


def _(template: str) -> str:
    """Mark `template` for translation. It is formatted later with an event's details."""
    return template


_SHADOW_END_TEMPLATE = _("Ended the shadow run of version %(ended_shadow)d")
_TEMPLATES = {
    "release.publish": _("Published version %(stable_version)d"),
    "release.canary": _("Started version %(canary_version)d as a %(canary_percent)g%% canary"),
    "release.shadow": _("Started version %(canary_version)d as a shadow"),
    "release.shadow_change": _("Changed the share or the cap of the shadow of version %(canary_version)d"),
    "release.ramp": _("Set the canary of version %(canary_version)d to %(canary_percent)g%%"),
    "release.promote": _("Promoted version %(stable_version)d"),
    "release.rollback": _("Rolled back to version %(stable_version)d"),
    "release.disable": _("Disabled the model %(model)s"),
    "release.enable": _("Enabled the model %(model)s"),
    "release.adopt": _("Adopted version %(stable_version)d from etcd"),
    "release.replace": _("Replaced etcd's release with version %(stable_version)d"),
    "delivery.repair": _("Repaired the etcd key, which was missing or altered"),
    "delivery.conflict": _("etcd holds a newer release than the database. Adopt or replace it"),
    "alert.agents_rejecting": _("Agents reject the release of version %(version)d"),
    "alert.guard_waiting": _("The rollout of version %(version)d waits for a person"),
    "alert.delivery_failing": _("The release of version %(version)d has not reached etcd for a minute"),
    "alert.admin_recovered": _("Admin access was recovered for %(user)s on the server's machine"),
    "alert.webhook_gone": _("Paused the webhook %(webhook)s, whose receiver answered HTTP 410"),
    "alert.budget_near.key.day": _("The key %(holder)s nears its daily budget: %(amounts)s"),
    "alert.budget_near.key.month": _("The key %(holder)s nears its monthly budget: %(amounts)s"),
    "alert.budget_near.team.day": _("The team %(holder)s nears its daily budget: %(amounts)s"),
    "alert.budget_near.team.month": _("The team %(holder)s nears its monthly budget: %(amounts)s"),
    "alert.budget_spent.key.day": _("The key %(holder)s has spent its daily budget: %(amounts)s"),
    "alert.budget_spent.key.month": _("The key %(holder)s has spent its monthly budget: %(amounts)s"),
    "alert.budget_spent.team.day": _("The team %(holder)s has spent its daily budget: %(amounts)s"),
    "alert.budget_spent.team.month": _("The team %(holder)s has spent its monthly budget: %(amounts)s"),
    "approval.require": _("Made changes need a second person's approval"),
    "approval.waive": _("Let changes go live with no approval"),
    "approval.request": _("Asked for approval of proposal %(proposal)d"),
    "approval.approve": _("Approved proposal %(proposal)d"),
    "approval.close": _("Closed proposal %(proposal)d without approving it"),
    "database.restore": _("Restored the database from a backup"),
    "namespace.create": _("Created the namespace"),
    "user.create": _("Added the user %(user)s"),
    "user.disable": _("Disabled %(user)s"),
    "user.enable": _("Enabled %(user)s"),
    "user.link": _("Linked the account to single sign-on"),
    "user.password": _("Set a new password"),
    "user.password_link": _("Made a password link for %(user)s"),
    "user.sign_in": _("Signed in"),
    "user.sign_in_refused": _("Refused a password for %(user)s from %(address)s"),
    "token.create": _("Created the token %(token)s, with the role %(role)s"),
    "token.revoke": _("Revoked the token %(token)s"),
    "key.create": _("Created the gateway key %(key)s"),
    "key.change": _("Changed the gateway key %(key)s"),
    "key.rotate": _("Rotated the gateway key %(key)s"),
    "key.revoke": _("Revoked the gateway key %(key)s"),
    "key.adopt": _("Adopted gateway keys from etcd, which were newer than the database's"),
    "team.budget": _("Set the budget of the team %(team)s"),
    "webhook.create": _("Added the webhook %(webhook)s"),
    "webhook.change": _("Changed the webhook %(webhook)s"),
    "webhook.pause": _("Paused the webhook %(webhook)s"),
    "webhook.resume": _("Resumed the webhook %(webhook)s"),
    "webhook.new_secret": _("Replaced the secret of the webhook %(webhook)s"),
    "webhook.delete": _("Deleted the webhook %(webhook)s"),
    "webhook.test": _("Sent a test to the webhook %(webhook)s"),
}


def describe_event(event: AuditView) -> Message:
    """Return the description of `event`, or its action name if no template applies."""
    try:
        role_label = ROLE_LABELS.get(event.details.get("role", ""))
        return Message(_get_template(event), **event.details | ({"role": role_label} if role_label else {}))
    except KeyError, TypeError:
        return Message("%(event)s", event=event.action.replace(".", ": ").replace("_", " ").capitalize())


def describe_release(release: ReleaseView) -> Message:
    """Return the description of the action that created `release`."""
    template = _SHADOW_END_TEMPLATE if release.ended_shadow else _TEMPLATES[f"release.{release.action}"]
    return Message(template, **dict(release))


def _get_template(event: AuditView) -> str:
    if event.details.get("ended_shadow"):
        return _SHADOW_END_TEMPLATE
    if event.action == "release.rollback" and event.actor == GUARD_ACTOR:
        return _("Rolled back automatically to version %(stable_version)d")
    if event.action == "user.role":
        is_install_wide = event.namespace is None
        if event.details["role"] is None:
            return (
                _("Removed the install-wide role of %(user)s") if is_install_wide else _("Removed %(user)s")
            )
        return _("Made %(user)s %(role)s everywhere") if is_install_wide else _("Made %(user)s %(role)s")
    if event.action.startswith("alert.budget_"):
        return _TEMPLATES[f"{event.action}.{event.details['kind']}.{event.details['period']}"]
    return _TEMPLATES[event.action]
