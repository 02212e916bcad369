import os
from pathlib import Path

import pytest

from control_plane.analysis.replay.line_source import MAX_LINE_LENGTH
from control_plane.analysis.replay.traffic_file import TrafficError, TrafficFile

VALID_CSV = "intent,input_tokens,complexity,irreversible\nfaq,1200,0.5,false\nplan,30,1,true\n"
USAGE_EXPORT = "requests,input_tokens,output_tokens\n10,10000,2000\n20,20000,4000\n"
USAGE_COLUMNS = {"weight": "requests"}
LOG_LINE = '{"intent":"faq","labels":{"city":"北京"},"input_tokens":70,"format":1,"time":1.5}\n'
EXPECTED = [("faq", 1200, 0.5, False), ("plan", 30, 1, True)]


@pytest.fixture
def traffic_file_factory(tmp_path):
    def open_file(content, **options):
        path = tmp_path / "traffic"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return TrafficFile(path, **options)

    return open_file


@pytest.mark.parametrize(
    "content",
    [
        VALID_CSV,
        "\ufeff" + VALID_CSV.replace("\n", "\r\n"),
        VALID_CSV.replace(",", ";").replace("0.5", "0,5"),
        VALID_CSV.replace(",", "\t"),
        VALID_CSV.replace(",", " , "),
        "Traffic, by intent\n\n" + VALID_CSV.replace("\nplan", "\n,,,\n\nplan"),
        VALID_CSV.replace("input_tokens", "Input Tokens").replace("true", "YES").replace("false", "No"),
        VALID_CSV.replace("1200", '"1,200"'),
        VALID_CSV.replace("1200", "1\u00a0200.0"),
        VALID_CSV.replace("\nplan", f"\n{VALID_CSV.split()[0]}\nplan"),
        VALID_CSV + "Total,1230,1.5,\n",
        '\n{"intent": "faq", "input_tokens": 1200, "complexity": 0.5}\n\n'
        '{"intent": "plan", "input_tokens": 30, "complexity": 1, "irreversible": true}\n{"intent": "cut o',
        '{"intent": "faq", "inputTokens": 1200, "Complexity": 0.5}\n'
        '{"Irreversible": true, "INTENT": "plan", "Input Tokens": 30, "complexity": 1}\n',
    ],
)
def test_format_variants_yield_identical_samples(traffic_file_factory, content):
    actual = [
        (sample.intent, sample.est_input_tokens, sample.complexity, sample.irreversible)
        for sample in traffic_file_factory(content)
    ]
    assert actual == EXPECTED


@pytest.mark.parametrize(
    "content",
    [
        'Kind,Prompt,Tier,labels\nx,70,gold,"a=b, c=d"\n',
        '{"format": "chat", "Prompt": 70, "Tier": "gold", "labels": {"a": "b", "c": "d"}}',
    ],
)
def test_column_mapping_and_intent_override_are_applied(traffic_file_factory, content):
    [sample] = traffic_file_factory(
        content, columns={"input_tokens": "prompt", "labels.plan": "Tier"}, intent="faq"
    )
    assert (sample.intent, sample.input_tokens) == ("faq", 70)
    assert sample.labels == {"a": "b", "c": "d", "plan": "gold"}


def test_decision_log_with_column_mapping_gets_no_input_estimate(traffic_file_factory):
    [sample] = traffic_file_factory(
        '{"format": 1, "rule": "faq", "input_tokens": 70}', columns={"intent": "rule"}
    )
    assert (sample.intent, sample.input_tokens, sample.est_input_tokens) == ("faq", 70, None)


@pytest.mark.parametrize("content", ["Labels.Plan\ngold\n", '{"Labels.Plan": "gold"}'])
def test_label_is_read_from_dedicated_column_or_field(traffic_file_factory, content):
    [sample] = traffic_file_factory(content, label_names=["plan"])
    assert sample.labels == {"plan": "gold"}


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "has no requests"),
        ("intent\n", {}, "has no requests"),
        (VALID_CSV.encode("utf-16"), {}, "not UTF-8"),
        (
            "In,Out\n1,2\n",
            {},
            'line 1: no column is named after a request feature: the file has "In" and "Out"',
        ),
        (VALID_CSV, {"columns": {"weight": "input_token_s2"}}, 'did you mean "input_tokens"'),
        (VALID_CSV, {"columns": {"intnet": "x"}}, 'not a request feature; did you mean "intent"'),
        ("intent,Intent\na,b\n", {}, 'more than one column holds "intent"'),
        (
            "Title\n" + VALID_CSV.replace("30", "many"),
            {},
            'line 4: "many" in the column "input_tokens" is not a',
        ),
        (VALID_CSV.replace("1200", "1.200"), {}, "line 2: .* thousands separator"),
        (VALID_CSV.replace("1200", "1,200"), {}, "line 2: the header has 4 columns, and this row has 5"),
        (VALID_CSV.replace("30", "-30"), {}, "line 3: .*input_tokens"),
        (VALID_CSV.replace("0.5", "inf"), {}, "line 2: .*complexity"),
        (VALID_CSV.replace("faq", '"faq'), {}, "unexpected end of data"),
        pytest.param(VALID_CSV.encode() * 20 + b"caf\xe9,1,1,no\n", {}, "not UTF-8", id="late invalid byte"),
        (USAGE_EXPORT, {"columns": USAGE_COLUMNS}, r"line 2: is input_tokens \(10,000\) the total of .* 10 "),
        ("input_tokens,cached_tokens\n5,9\n", {"cache_scope": "included"}, "line 2: 9 cached tokens cannot"),
        ("input_tokens,cached_tokens\n9,5\nx,5\n", {}, '^[^,]*, line 3: "x"'),
        (LOG_LINE.replace('"faq"', "7"), {}, "line 1: .*intent"),
        ('{"intent": "a"}\n{"intent": \n{"intent": "a"}', {}, "line 2: a log has one whole JSON object"),
        ('[\n{"intent": "a"}\n]', {}, "line 1: "),
        (f"```csv\n{VALID_CSV}```\n", {}, "line 5: .*Markdown fence"),
        ("```\nintent\nfaq\n```", {}, "line 4: .*Markdown fence"),
        ('```json\n{"intent": "a"}\n```\n', {}, "line 1: .*Markdown fence"),
        ('{"intent": "a // b", "weight": NaN}\n', {}, "line 1: JSON has no NaN"),
        ('{"weight": -Infinity}\n', {}, "line 1: JSON has no NaN or Infinity"),
        ('{"intent": "NaN",}\n', {}, "line 1: JSON has no trailing commas"),
        ('{"intent": "a"},\r\n', {}, "line 1: JSON has no trailing commas"),
        ('// Monday\n{"intent": "a"}\n', {}, "line 1: JSON has no comments"),
        ('{"intent": "a"} # Monday\n', {}, "line 1: JSON has no comments"),
        ('{"intent":\u00a0"a"}\n', {}, "line 1: found a no-break space"),
        ('{"intent": “a”}\n', {}, "line 1: .*straight double quotes"),
        ('{"format": 2}', {}, "the log has format 2"),
        ('{"labels": "a=b", "labels.plan": "gold"}', {}, "line 1: .*labels"),
        ('{"message": "started"}', {}, "no column is named"),
    ],
)
def test_invalid_file_raises_error_with_cause(traffic_file_factory, content, options, message):
    with pytest.raises(TrafficError, match=message):
        list(traffic_file_factory(content, **options))


@pytest.mark.parametrize(
    ("last_line", "note"),
    [
        ('{"intent": "http://cut', "Line 2 is unfinished, and was not read."),
        ('{"intent": "a",', "Line 2 is unfinished, and was not read."),
        ('{"labels": {"a": "b"},', "Line 2 is unfinished, and was not read."),
        ('{"weight": NaN}', "Line 2 was not read: JSON has no NaN or Infinity; write a number or null."),
    ],
)
def test_unterminated_invalid_last_line_is_skipped_with_note(traffic_file_factory, last_line, note):
    source = traffic_file_factory('{"intent": "a"}\n' + last_line)
    assert (len(list(source)), source.notes) == (1, [note])


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        (USAGE_EXPORT, {"columns": USAGE_COLUMNS, "token_scope": "total"}, (20, 1000, 1000, 200)),
        (USAGE_EXPORT, {"columns": USAGE_COLUMNS, "token_scope": "per-request"}, (20, 20_000, 20_000, 4000)),
        (USAGE_EXPORT.replace("requests", "weight"), {}, (20, 20_000, 20_000, 4000)),
    ],
)
def test_token_totals_are_divided_by_the_weight(traffic_file_factory, content, options, expected):
    *_, sample = traffic_file_factory(content, **options)
    assert (sample.weight, sample.est_input_tokens, sample.input_tokens, sample.output_tokens) == expected


@pytest.mark.parametrize(
    ("last_row", "options", "expected"),
    [
        ("500,60000,", {}, [7000, 60_500]),
        ("500,300,300", {}, [7000, 1100]),
        ("500,500,", {}, [5000, 500]),
        ("500,500,", {"cache_scope": "separate"}, [7000, 1000]),
    ],
)
def test_one_cache_convention_applies_to_every_row(traffic_file_factory, last_row, options, expected):
    content = f"input_tokens,cached_tokens,cache_write_tokens\n5000,2000,0\n{last_row}\n"
    samples = list(traffic_file_factory(content, **options))
    assert [sample.input_tokens for sample in samples] == expected
    assert [sample.est_input_tokens for sample in samples] == expected


def test_pipe_that_contradicts_the_cache_convention_is_rejected():
    reader, writer = os.pipe()
    os.write(writer, b"input_tokens,cached_tokens\n5000,2000\n500,60000\n")
    os.close(writer)
    with os.fdopen(reader), pytest.raises(TrafficError, match=r"line 3: .*use --cache separate"):
        list(TrafficFile(Path(f"/dev/fd/{reader}")))


@pytest.mark.parametrize(
    "cell",
    ["x" * 150_000, "x" * 2_000_000, '"Answer as\n{""a"": 1}\n{\n}"'],
    ids=["150 KB", "2 MB", "JSON lines"],
)
def test_unread_csv_cell_may_hold_any_prompt(traffic_file_factory, cell):
    source = traffic_file_factory(f"intent,prompt,input_tokens\nfaq,{cell},7\nplan,hi,8\n")
    assert [(sample.intent, sample.input_tokens) for sample in source] == [("faq", 7), ("plan", 8)]


def test_line_above_the_length_limit_is_rejected(traffic_file_factory):
    with pytest.raises(TrafficError, match="line 2: the line has over"):
        list(traffic_file_factory("intent\n" + "x" * MAX_LINE_LENGTH))


@pytest.mark.parametrize("line_number", [1, 3])
def test_decision_log_line_torn_at_any_byte_is_skipped_and_named(traffic_file_factory, line_number):
    line = LOG_LINE.encode()
    for length in range(1, len(line)):
        source = traffic_file_factory(line * (line_number - 1) + line[:length] + line * 3)
        assert len(list(source)) == line_number + 1
        assert source.notes == [f"Line {line_number} is unfinished, and was not read."]


def test_json_null_is_an_absent_value(traffic_file_factory):
    [sample] = traffic_file_factory(
        '{"weight": null, "cached_tokens": null, "labels": {"a": null, "b": "c"}}'
    )
    assert (sample.weight, sample.cached_tokens, sample.labels) == (1, 0, {"b": "c"})


def test_many_torn_lines_are_counted(traffic_file_factory):
    source = traffic_file_factory((LOG_LINE + '{"intent":\n') * 50)
    assert (len(list(source)), len(source.notes)) == (50, 5)
    assert source.notes[-1].startswith("In all, 50 lines")
