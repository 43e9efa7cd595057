import html

from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from reports.render.markdown import escape

PARSER = MarkdownIt().enable(["table", "strikethrough"])


def test_names_stay_text_in_the_tables(make_named, odd_name, tables):
    overview, details, *_ = tables(make_named(odd_name))
    cells = [overview[0][title] for title in ("Dataset", "ID", "Model", "Pretraining")] + [
        details[0]["Explainer"]
    ]
    assert not any("<" in cell for cell in cells)
    assert [html.unescape(cell) for cell in cells] == [odd_name] * 5


def test_a_line_break_in_a_name_does_not_end_its_row(make_named, tables):
    assert tables(make_named("two\r\n\nlines"))[0][0]["Model"] == "two lines"


def test_ordinary_labels_can_be_searched_for_in_the_source():
    assert escape("input_x_gradient [0.1, 0.2]") == "input_x_gradient [0.1, 0.2]"


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.text("\\`*_[]()<>&;|~!#$/:aé1", min_size=1, max_size=10))
def test_any_text_is_parsed_back_as_one_cell_of_that_text(text):
    tokens = PARSER.parse(f"| head |\n| :-- |\n| {escape(text)} |")
    _, cell = (token.children for token in tokens if token.type == "inline")
    assert [(token.type, token.content) for token in cell] == [("text", text)]
