import json

import pytest

from tests.support.configs import build_support_config
from tests.support.server import ApiTestClient
from tests.support.team import ConsoleHttpClient, invite_user
from tests.support.terminal import run_on_terminal

PROPOSED_CONFIG = build_support_config("large")


def create_user_api(api, role="editor"):
    """Invite a user, and return an API client with a token that this user created."""
    _, link = invite_user(api, role)
    return ApiTestClient(
        api.url,
        ConsoleHttpClient(api.url).accept_invitation(link).create_token(role, api.namespace),
        api.namespace,
    )


@pytest.fixture
def protected_api(api):
    api.publish(build_support_config())
    api.publish(build_support_config("medium"))
    api.post("protection", protected=True)
    return api


def create_proposal(author, config=PROPOSED_CONFIG, **options):
    outcome = author.publish(config, "Needs a look", base=2, **options)
    assert not outcome["changed"]
    return author.get(f"proposals/{outcome['proposal']}")


def test_approval_by_second_person_publishes_proposed_content(protected_api):
    author, approver = create_user_api(protected_api), create_user_api(protected_api)
    proposal = create_proposal(author, canary_percent=5, guard={"tolerances": {"cost": 4}})
    approve_path = f"proposals/{proposal['id']}/approve"
    assert protected_api.get()["canary"] is None

    assert author.post_expecting_error(approve_path, hash=proposal["hash"])["code"] == "own_proposal"
    assert protected_api.post_expecting_error(approve_path, hash=proposal["hash"])["code"] == "no_person"
    assert approver.post_expecting_error(approve_path, hash="0" * 64)["code"] == "other_content"
    assert approver.post(approve_path, hash=proposal["hash"])["release"]["canary_percent"] == 5
    assert approver.post_expecting_error(approve_path, hash=proposal["hash"])["code"] == "proposal_decided"

    version = protected_api.get("versions/3")
    assert (version["config"], version["author"]) == (PROPOSED_CONFIG, proposal["author"])
    assert (
        version["approved_by"]
        == protected_api.get(f"proposals/{proposal['id']}")["decided_by"]
        != version["author"]
    )
    assert protected_api.get("rollout")["settings"]["tolerances"]["cost"] == 4


def test_rollback_needs_no_approval_and_makes_open_proposals_stale(protected_api):
    author, approver = create_user_api(protected_api), create_user_api(protected_api)
    proposal = create_proposal(author)
    assert author.post_release_action("rollback")["release"]["stable_version"] == 1
    assert (
        approver.post_expecting_error(f"proposals/{proposal['id']}/approve", hash=proposal["hash"])["code"]
        == "stale_base"
    )


def test_no_publish_path_bypasses_approval(protected_api):
    author = create_user_api(protected_api)
    author.post_release_action("rollback")
    assert (
        "waits for a second person"
        in author.run_cli("publish", "-", "-m", "x", "--force", stdin=json.dumps(PROPOSED_CONFIG)).stdout
    )
    live_sequence = protected_api.get()["release"]["sequence"]
    assert (
        "waits for a second person"
        in author.run_cli("rollback", "--to", 2, "-m", "x", "--expect", live_sequence).stdout
    )
    assert (
        protected_api.post_expecting_error("publish", config=PROPOSED_CONFIG, reason="x", force=True)["code"]
        == "no_person"
    )
    assert author.post_expecting_error("protection", protected=False)["code"] == "forbidden"
    assert protected_api.get()["stable"]["number"] == 1


def test_closed_proposal_cannot_be_approved(protected_api):
    proposal, approver = create_proposal(create_user_api(protected_api)), create_user_api(protected_api)
    approver.post(f"proposals/{proposal['id']}/close", remark="Too costly")
    error = approver.post_expecting_error(f"proposals/{proposal['id']}/approve", hash=proposal["hash"])
    assert error["code"] == "proposal_decided"
    assert protected_api.get("proposals") == {"proposals": []}


@pytest.mark.parametrize("approved", [True, False])
def test_wait_ends_when_proposal_is_approved_or_stale(protected_api, tmp_path, approved):
    (path := tmp_path / "change.json").write_text(json.dumps(PROPOSED_CONFIG))
    author, approver = create_user_api(protected_api), create_user_api(protected_api)
    with run_on_terminal(author, "publish", path, "-m", "x", "--base", 2, "--wait") as terminal:
        terminal.wait_for_text("waits for a second person")
        if approved:
            [proposal] = approver.get("proposals")["proposals"]
            approver.post(f"proposals/{proposal['id']}/approve", hash=proposal["hash"])
        else:
            approver.post_release_action("rollback")
        terminal.wait_for_text("approved it as version 3" if approved else "cannot be approved")
        assert terminal.process.wait(60) == (0 if approved else 1)


def test_duplicate_proposal_returns_existing_one(protected_api):
    author = create_user_api(protected_api)
    first = create_proposal(author, canary_percent=5)
    assert create_proposal(author, canary_percent=5)["id"] == first["id"]
    assert create_proposal(author, canary_percent=5, guard={"enabled": False})["id"] != first["id"]
    assert create_proposal(author)["id"] == create_proposal(author)["id"] != first["id"]
