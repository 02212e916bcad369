"""A page object for the console's editor."""

from contextlib import contextmanager

from playwright.sync_api import expect

from runtime_agent.rules.document import parse_document
from tests.support.browser import open_checked_page, submit_credentials
from tests.support.team import ConsoleHttpClient, make_unique_name

SOURCE = """\
# Owned by the support team.
models:
  large: {provider: cloud, priority: 1, cost_per_k: 0.02, timeout_ms: 9000}
  medium: {provider: cloud, priority: 2, cost_per_k: 0.005, timeout_ms: 9000}
  small:
    provider: cloud  # until the cluster is ready
    priority: 3
    cost_per_k: 1e-3
    timeout_ms: 9_000

routes:
  # Most of the traffic.
  - name: questions
    match: {intent: faq, est_input_tokens_lt: 2000}
    target: small  # cheap
    fallback: medium

  - name: reports
    match:
      intent: [report, 'audit']
    target: large
    # fallback: medium

  - {name: chat, match: {intent: chat}, target: medium}

default: {target: medium, fallback: small}
"""


class EditorPage:
    def __init__(self, page, namespace):
        self.page, self.url = page, f"/n/{namespace}/edit"

    def open(self, query=""):
        self.page.goto(self.url + query)
        expect(self.get_button("Review changes")).to_be_enabled()
        return self

    def get_button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def select_tab(self, name):
        self.page.get_by_role("tab", name=name).click()

    def get_route_card(self, name):
        return self.page.locator(".route").filter(has=self.page.get_by_role("heading", name=name, exact=True))

    def open_form(self, name):
        self.get_button(f"Edit {name}").click()
        return self.page.locator(".form:visible")

    def set_route_target(self, route, model):
        self.open_form(route).get_by_label("Model", exact=True).select_option(model)
        self.get_button("Done").click()

    def click_menu_item(self, item):
        self.page.get_by_text("File", exact=True).click()
        self.get_button(item).click()

    def paste_source(self, text):
        self.select_tab("Code")
        self.page.evaluate("text => document.querySelector('.CodeMirror').CodeMirror.setValue(text)", text)

    def wait_until_saved(self):
        expect(self.page.locator("#save-state")).to_have_text("Draft saved")

    @property
    def text(self):
        return self.page.evaluate("import('/static/editor/draft.js').then(({draft}) => draft.text)")

    @property
    def data(self):
        return parse_document(self.text)

    def expect_route_order(self, *names):
        expect(self.page.locator(".route h2")).to_have_text([*names, "Default"])

    def publish(self):
        self.get_button("Review changes").click()
        self.page.get_by_label("Reason").fill("a test")
        self.get_button("Publish to everyone").click()
        self.page.wait_for_url(lambda url: not url.endswith(("/review", "/publish")))


@contextmanager
def open_page_as_new_user(browser, server, roles):
    user = server.api.post("/users", name=f"{make_unique_name('user')}@example.com", roles=roles)
    ConsoleHttpClient(server.url).accept_invitation(user["link"])
    name = user["name"]
    with open_checked_page(browser, base_url=server.url) as page:
        page.user = name
        sign_in(page, name)
        yield page


def sign_in(page, name):
    page.goto("/sign-in")
    submit_credentials(page, name)
    page.wait_for_url("**/n/*")
