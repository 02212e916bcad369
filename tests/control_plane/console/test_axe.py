import pytest

from tests.support.axe import assert_accessible


def test_serious_violation_fails_the_assertion_under_the_console_csp(anonymous_page, server):
    anonymous_page.goto(server.url)
    assert_accessible(anonymous_page)
    anonymous_page.evaluate("document.querySelector('main').append(document.createElement('button'))")
    with pytest.raises(AssertionError, match="button-name"):
        assert_accessible(anonymous_page)
