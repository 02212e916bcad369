"""Locale selection, message translation and date formatting."""

import io
from datetime import datetime, timedelta
from functools import cache
from importlib import resources

from babel import dates
from babel.messages import Catalog, mofile, pofile
from babel.support import NullTranslations, Translations
from flask import Flask, g, request
from markupsafe import Markup

from control_plane.common.errors import Message
from control_plane.db.engine import get_utc_now

SOURCE_LANGUAGE = "en"
# Maps a primary language subtag to the catalog's locale name and the language's native name.
LANGUAGES = {SOURCE_LANGUAGE: ("en", "English"), "zh": ("zh_Hans", "简体中文")}


def register_localization(app: Flask) -> None:
    """Register Jinja's i18n extension and the localization filters and globals on `app`."""
    app.jinja_env.add_extension("jinja2.ext.i18n")
    app.jinja_env.install_gettext_callables(  # type: ignore[attr-defined]
        gettext=lambda text: _get_request_translations().gettext(text),
        ngettext=lambda singular, plural, count: _get_request_translations().ngettext(
            singular, plural, count
        ),
        pgettext=lambda context, text: _get_request_translations().pgettext(context, text),
        newstyle=True,
    )
    app.add_template_filter(translate)
    app.add_template_filter(format_relative_time)
    app.add_template_filter(format_date)
    app.jinja_env.globals.update(languages=LANGUAGES, get_locale=get_locale)


def get_locale() -> str:
    """Return the locale of the current request: its cookie's language, or else its browser's."""
    if "locale" not in g:
        g.locale = _select_locale()
    return str(g.locale)


def gettext(template: str, /, **values: object) -> str:
    """Translate `template` for the current request, and fill in its `%(name)s` placeholders."""
    translation = _get_request_translations().gettext(template)
    return translation % values if values else translation


def format_date(timestamp: datetime) -> str:
    """Format the date of `timestamp` for the current request's locale."""
    return dates.format_date(timestamp, locale=get_locale())


def load_catalog(language: str) -> Catalog:
    """Parse the .po file of `language`, a locale name such as "zh_Hans"."""
    with resources.files(__package__).joinpath("translations", f"{language}.po").open("rb") as file:
        return pofile.read_po(file)


def translate(text: object) -> str:
    """Translate a `Message` and its nested messages. Convert any other value with `str`."""
    if not isinstance(text, Message):
        return str(text)
    values = {
        name: translate(value) if isinstance(value, Message) else value for name, value in text.values.items()
    }
    return gettext(text.template) % values


def format_relative_time(timestamp: datetime) -> Markup:
    """Return a `<time>` element with the age of `timestamp`, or with its date if that is a day or more."""
    age = get_utc_now() - timestamp
    if age >= timedelta(days=1):
        label = timestamp.strftime("%Y-%m-%d %H:%M UTC")
        return Markup('<time datetime="{}">{}</time>').format(timestamp.isoformat(), label)
    label = gettext("just now")
    if age >= timedelta(seconds=10):
        label = dates.format_timedelta(-age, add_direction=True, locale=get_locale())
    return Markup('<time datetime="{}" data-relative title="{}">{}</time>').format(
        timestamp.isoformat(), timestamp.strftime("%Y-%m-%d %H:%M:%S UTC"), label
    )


def _select_locale() -> str:
    preferences = (request.cookies.get("language", ""), *request.accept_languages.values())
    tags = (tag.partition("-")[0].lower() for tag in preferences)
    return LANGUAGES[next((tag for tag in tags if tag in LANGUAGES), SOURCE_LANGUAGE)][0]


def _get_request_translations() -> NullTranslations:
    return _load_translations(get_locale())


@cache
def _load_translations(language: str) -> NullTranslations:
    """Compile the .po file in memory, so that no compiled copy can be out of date."""
    if language == SOURCE_LANGUAGE:
        return NullTranslations()
    compiled = io.BytesIO()
    mofile.write_mo(compiled, load_catalog(language))
    compiled.seek(0)
    return Translations(compiled)
