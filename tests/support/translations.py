"""Updates the .po catalogs from the source: python -m tests.support.translations"""

from pathlib import Path

from babel.messages import Catalog, extract, pofile

from control_plane.console.localization import LANGUAGES, SOURCE_LANGUAGE, load_catalog
from runtime_agent.rules.schema import CONFIG_SCHEMA

ROOT = Path(__file__).parents[2]
TRANSLATED_LOCALES = [name for name, _ in LANGUAGES.values() if name != SOURCE_LANGUAGE]


def extract_source_messages():
    extracted = Catalog()
    methods = [("**.py", "python"), ("**.html", "jinja2.ext:babel_extract")]
    options = {"**.html": {"silent": "false"}}
    keywords = extract.DEFAULT_KEYWORDS | {"Message": None}
    for package in ("control_plane", "runtime_agent"):
        for _, _, message, _, context in extract.extract_from_dir(ROOT / package, methods, options, keywords):
            extracted.add(message[:2] if isinstance(message, tuple) else message, context=context)
    for description in _iter_descriptions(CONFIG_SCHEMA.document):
        extracted.add(description)
    return extracted


def _iter_descriptions(node):
    """Yield each schema description, since the editor displays them as help text."""
    for key, value in node.items():
        if isinstance(value, dict):
            yield from _iter_descriptions(value)
        elif key == "description":
            yield value


def save_catalog(language, messages):
    """Write the catalog with its existing header, which Babel would replace with placeholders."""
    path = ROOT / "control_plane/console/translations" / f"{language}.po"
    header = path.read_bytes().partition(b"\n\n")[0]
    with path.open("wb") as file:
        file.write(header + b"\n\n")
        pofile.write_po(file, messages, width=0, omit_header=True, sort_output=True, ignore_obsolete=True)


if __name__ == "__main__":
    for language in TRANSLATED_LOCALES:
        messages = load_catalog(language)
        messages.update(extract_source_messages(), no_fuzzy_matching=True, update_creation_date=False)
        save_catalog(language, messages)
