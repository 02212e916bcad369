"""The `gearplane proposals` commands."""

import json
import sys
from urllib.parse import urlencode

import click

from control_plane.cli import output
from control_plane.cli.client import ApiClient, server_command
from control_plane.cli.plan_report import build_review_sections, print_sections
from control_plane.cli.rollouts import describe_guard

_proposal_argument = click.argument("proposal_id", type=click.IntRange(min=1), metavar="N")


@click.group()
def proposals() -> None:
    """List, approve and decline the proposals of a protected namespace."""


@server_command
def list_proposals(client: ApiClient, as_json: bool) -> None:
    """List the proposals that await approval, newest first."""
    response = client.get("/proposals")
    if as_json:
        output.print_json(response)
    elif not response["proposals"]:
        output.print_line(f"No proposal awaits approval in {client.namespace}.")
    else:
        output.print_table(
            ["Proposal", "Created", "Author", "Base", "Share", "Reason"],
            (
                [
                    proposal["id"],
                    output.format_local_time(proposal["created_at"]),
                    proposal["author"],
                    proposal["base"] or "-",
                    "shadow" if proposal.get("shadow") else f"{proposal['canary_percent'] or 100:g}%",
                    proposal["reason"],
                ]
                for proposal in response["proposals"]
            ),
        )


@server_command
@_proposal_argument
def approve_proposal(client: ApiClient, proposal_id: int, as_json: bool) -> None:
    """Show someone else's proposal, and publish it. On a terminal, it asks first."""
    proposal = client.get(f"/proposals/{proposal_id}")
    if proposal["state"] == "open" and not as_json:
        output.print_line(f"Proposal {proposal_id} by {proposal['author']}: {proposal['reason']}")
        if percent := proposal["canary_percent"]:
            output.print_line(f"It starts a {percent:g}% canary. {describe_guard(proposal['guard'])}")
        path = "/review"
        if shadow := proposal.get("shadow"):
            output.print_line(f"It starts a shadow run. {describe_guard(proposal['guard'])}")
            path += f"?{urlencode({'shadow': json.dumps(shadow)})}"
        print_sections(build_review_sections(client.post(path, config=proposal["source"])))
        output.print_line()
        if sys.stdin.isatty():
            click.confirm("Approve and publish it?", abort=True)
    output.print_outcome(client.post(f"/proposals/{proposal_id}/approve", hash=proposal["hash"]), as_json)


@server_command
@_proposal_argument
@click.option("-m", "--reason", default="", help="Why, for the author and the audit log.")
def decline_proposal(client: ApiClient, proposal_id: int, reason: str, as_json: bool) -> None:
    """Decline a proposal, or withdraw your own."""
    proposal = client.post(f"/proposals/{proposal_id}/close", remark=reason)
    if as_json:
        output.print_json(proposal)
    else:
        output.print_line(f"Closed proposal {proposal_id}. Nothing was published.")


proposals.add_command(list_proposals, "list")
proposals.add_command(approve_proposal, "approve")
proposals.add_command(decline_proposal, "decline")
