import re

import pytest
from playwright.sync_api import expect

from control_plane.console.localization import load_catalog
from tests.support.axe import assert_accessible
from tests.support.browser import open_checked_page
from tests.support.configs import build_support_config
from tests.support.translations import TRANSLATED_LOCALES, extract_source_messages


def find_placeholders(text):
    return set(re.findall(r"%\(\w+\)\w|%%|\{\w+\}", text))


@pytest.mark.parametrize("language", TRANSLATED_LOCALES)
def test_every_message_is_translated_with_matching_placeholders(language):
    translations = load_catalog(language)
    untranslated = [
        message.id
        for message in extract_source_messages()
        if message.id
        and not (
            (translation := translations.get(message.id, message.context))
            and translation.string
            and find_placeholders(translation.string) == find_placeholders(message.id)
        )
    ]
    assert untranslated == [], "run `python -m tests.support.translations`, then translate these messages"


@pytest.mark.usefixtures("slow_scripts")
def test_locale_follows_accept_language_until_the_user_selects_one(browser, page, server, api):
    api.publish(build_support_config())
    api.publish(build_support_config("large"), canary_percent=5)
    with open_checked_page(browser, storage_state=server.admin_cookies, locale="zh-CN") as chinese_page:
        chinese_page.goto(f"{server.url}/n/{api.namespace}")
        expect(chinese_page.locator("html")).to_have_attribute("lang", "zh-Hans")
        expect(chinese_page.get_by_text("路由 questions：target 从 small 改为 large。")).to_be_visible()
        assert_accessible(chinese_page)
        chinese_page.get_by_role("button", name="回滚灰度").click()
        expect(chinese_page.get_by_text("已回滚。版本 1 承接全部流量。")).to_be_visible()

        chinese_page.get_by_role("link", name="编辑规则").click()
        expect(chinese_page.get_by_role("button", name="审阅变更")).to_be_enabled()
        chinese_page.get_by_role("tab", name="代码").click()
        chinese_page.evaluate("document.querySelector('.CodeMirror').CodeMirror.setValue('modles: {}')")
        expect(
            chinese_page.get_by_text('未知字段；是否想写 "models"？').filter(visible=True).first
        ).to_be_visible()
        expect(chinese_page.get_by_text("草稿已保存")).to_be_visible()

        chinese_page.goto(f"{server.url}/settings/audit?in={api.namespace}")
        expect(chinese_page.get_by_role("columnheader").last).to_have_text("时间")

        chinese_page.goto(f"{server.url}/n/{api.namespace}")
        chinese_page.locator(".menu.account summary").click()
        chinese_page.get_by_role("button", name="English").click()
        expect(chinese_page.get_by_role("link", name="Edit rules")).to_be_visible()
