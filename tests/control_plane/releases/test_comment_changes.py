"""A version that differs from its base only in comments."""

from tests.support.editor import SOURCE
from tests.support.synchronization import wait_until

COMMENTED_SOURCE = f"# Ask Ana first.\n{SOURCE}"


def test_comments_are_published_on_request_and_reach_agents_as_a_version(api, server):
    api.publish(SOURCE)
    with server.create_agent(api.namespace) as agent:
        assert not api.publish(COMMENTED_SOURCE)["changed"]
        error = api.post_expecting_error(
            "publish", config=COMMENTED_SOURCE, reason="Owner", comments=True, canary_percent=5
        )
        assert error["code"] == "nothing_to_compare"
        for _ in range(2):  # the second changes nothing
            assert (
                api.run_cli("publish", "-", "-m", "Owner", "--comments", stdin=COMMENTED_SOURCE).exit_code
                == 0
            )
        assert api.get()["stable"]["number"] == 2
        wait_until(lambda: agent.route(intent="faq").version == 2)
        api.post_release_action("rollback")
        wait_until(lambda: agent.route(intent="faq").version == 1)
