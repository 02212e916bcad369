"""Table rendering in the CLI."""

import subprocess
import sys

import pytest

from control_plane.cli.output import print_table, render_table


def test_columns_are_aligned_by_display_width():
    rows = [
        ["Rule", "Model", "Cost"],
        ["常见问题", "small", "1.50"],
        ["faq", "通义", "未知"],
        ["ｆａｑ", "", "120.00"],
    ]
    assert render_table(rows, text_columns=2) == [
        "Rule      Model    Cost",
        "常见问题  small    1.50",
        "faq       通义     未知",
        "ｆａｑ           120.00",
    ]


def test_printed_table_has_no_borders_styles_or_trailing_spaces(capsys):
    print_table(("VERSION", "AUTHOR", "REASON"), [(2, "张三", "更好的\n回答"), (1, "Zoe\u0308", "")])
    assert capsys.readouterr().out.splitlines() == [
        "VERSION  AUTHOR  REASON",
        "2        张三    更好的 回答",
        "1        Zoe\u0308",
    ]


@pytest.mark.parametrize("env", [{}, {"COLUMNS": "20"}, {"FORCE_COLOR": "1", "TERM": "dumb"}])
def test_long_cells_are_not_wrapped_or_truncated(capsys, monkeypatch, env):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    reason = " ".join(["原因 text"] * 250)
    print_table(("REASON", "STATE"), [(reason, "live")])
    assert capsys.readouterr().out.splitlines()[1:] == [f"{reason}  live"]


@pytest.mark.parametrize("text", ["[bold]x[/bold]", "[/unopened]", ":smile:", "\\[x]", "https://example.com"])
def test_markup_and_emoji_codes_are_literal(text):
    assert render_table([[text, "end"]], text_columns=2) == [f"{text}  end"]


def test_control_characters_are_replaced_before_alignment():
    rows = [["a\x1b\x07", "1"], ["abcd", "2"]]
    assert render_table(rows, text_columns=1) == ["a\ufffd\ufffd   1", "abcd  2"]


def test_rich_is_imported_only_when_a_table_is_rendered():
    program = (
        "import sys; from control_plane.cli import output, query_commands, replay_command;"
        "print('rich' in sys.modules); output.render_table([['a']], 1); print('rich' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["False", "True"]
