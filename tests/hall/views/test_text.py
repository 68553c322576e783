import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hall.views.text import (
    cost_cell,
    describe_cost,
    format_cost,
    format_duration,
    format_tokens,
    one_line,
    printable,
)
from raider_worker.protocol.cost import Cost


def test_control_sequences_are_spelled_out_while_lines_and_tabs_stay():
    assert printable("a\x1b[2J\r\n\tb\rc\x9b\u202e\ud800") == "a\\x1b[2J\n\tb\\rc\\x9b\\u202e\\ud800"


@pytest.mark.parametrize(
    ("text", "width", "line"),
    [
        (" a\n b ", None, "a b"),
        ("abcd", 4, "abcd"),
        ("abcde", 4, "abc…"),
        ("修复错误", 6, "修复…"),
        ("a", 0, ""),
    ],
)
def test_one_line_is_cut_by_terminal_cells(text, width, line):
    assert one_line(text, width) == line


def test_a_pile_of_combining_marks_is_cut():
    assert len(one_line("a" + "\u0301" * 10_000, 10)) < 50


@settings(derandomize=True, deadline=None, database=None)
@given(st.text(st.characters()), st.integers(1, 30))
def test_one_line_holds_no_control_character(text, width):
    assert not {"Cc", "Cs", "Zl", "Zp"} & set(map(unicodedata.category, one_line(text, width)))


@pytest.mark.parametrize(
    ("formatter", "shown"),
    [
        (format_tokens, {999: "999", 12_345: "12.3k", 999_999: "1.0M"}),
        (format_cost, {None: "cost unknown", 0: "$0.00", 1e-6: "<$0.0001", 0.0042: "$0.0042", 1.5: "$1.50"}),
        (format_duration, {-1: "0.0s", 4.21: "4.2s", 59.99: "1m00s", 187: "3m07s", 7500: "2h05m"}),
    ],
)
def test_figures_are_short_and_round_into_the_next_unit(formatter, shown):
    assert {value: formatter(value) for value in shown} == shown


@pytest.mark.parametrize(
    ("cost", "words", "cell"),
    [
        (Cost(0.8), "$0.80", "$0.80"),
        (Cost(0.5, 0.5), "$0.50 (reported)", "~$0.50"),
        (Cost(0.3) + Cost(0.5, 0.5), "$0.80 ($0.50 reported)", "~$0.80"),
        (Cost(0.8) + Cost(is_partial=True), "over $0.80", "$0.80+"),
        (Cost(is_partial=True), "cost unknown", "$?"),
    ],
)
def test_a_cost_says_which_part_is_reported_or_unknown(cost, words, cell):
    stored = Cost.from_json(cost.as_json())
    assert (describe_cost(stored), cost_cell(stored)) == (words, cell)
