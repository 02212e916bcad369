"""Stored scorers depend on which tokens are read, however the excerpt is scanned."""

from zlib import crc32

import pytest

from runtime_agent.rules.text_features import extract_text_features, label_terms


@pytest.mark.parametrize(("head_padding", "tail_padding"), [("", ""), ("  ", ""), ("", "  ")])
def test_terms_are_the_first_44_and_the_last_36_words(head_padding, tail_padding):
    words = [f"{first}{second}x" for first in "abcde" for second in "abcdefghijklmnopqrstuvwxyz"]
    text = f" {head_padding}".join(words[:65]) + " " + f" {tail_padding}".join(words[65:])
    terms = extract_text_features(text).terms
    assert [word for word in words if crc32(word.encode()) in terms] == words[:44] + words[-36:]


def test_labels_keep_whole_words_and_the_spaces_between_them():
    expected = {"translation", "done", ",", "ok", "translation done", "done,", ", ok"}
    assert set(label_terms("Translation done, OK").values()) == expected
