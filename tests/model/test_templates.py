import json
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trio_tasks._model.templates import Unfillable, escaped, fill_header, fill_json, fill_url, names, renamed


@pytest.mark.parametrize(
    ("path", "filled"),
    [
        ('/u?filter=a eq "{name}"', '/u?filter=a eq "x\\" or \'\\\\"'),
        ("/u?filter=a eq %22{name}%22&b={name}", '/u?filter=a eq "x\\" or \'\\\\"&b=x" or \'\\'),
        ("/u?$filter=a eq '{name}'", "/u?$filter=a eq 'x\" or ''\\'"),
    ],
)
def test_text_stays_text_inside_a_filter(path, filled):
    assert unquote(fill_url(path, {"name": "x\" or '\\"}.get)) == filled


@pytest.mark.parametrize(
    ("template", "filled"),
    [
        ("{{{a}}}", "{x/y}"),
        ("{{a}}", "{a}"),
        ("{n}", 0),
        ("{flag} {n} {list}", "false 0 1,2"),
        ("{a} {missing}", "x/y"),
        ("{a}.{missing}", None),
        ('{"where": {"a": "{a}", "n": {n}}}', '{"where": {"a": "x/y", "n": 0}}'),
        ('{"a": "{{{a}}}", "b": {}}', '{"a": "{x/y}", "b": {}}'),
        ({"kind": "x", "value": "{missing}"}, None),
        (["{a}", "{missing}", 1], ["x/y", 1]),
    ],
)
def test_json_is_filled(template, filled):
    assert fill_json(template, {"a": "x/y", "n": 0, "flag": False, "list": [1, 2]}.get) == filled


@given(st.text(min_size=1))
def test_a_value_inside_json_stays_one_string(text):
    template, values = '{"a": "x{a}", "b": {a}}', {"a": text}.get
    assert (
        json.loads(fill_json(template, values))
        == json.loads(fill_header(template, values))
        == {"a": f"x{text}", "b": text}
    )


@given(st.text('{}":a +'))
def test_escaped_text_is_itself(text):
    assert (fill_json(escaped(text), {}.get), names(escaped(text))) == (text, [])


@pytest.mark.parametrize("value", [None, "", "a ", "a\r\nX-Admin: 1", "é", {"a": 1}])
def test_what_cannot_stand_in_a_header(value):
    with pytest.raises(Unfillable):
        fill_header("x {a}", {"a": value}.get)


def test_a_quoted_value_in_a_header_stays_one_string():
    assert fill_header('attachment; filename="{a}"', {"a": 'a"; b\\'}.get) == r'attachment; filename="a\"; b\\"'


@pytest.mark.parametrize(("template", "value"), [("/{a}", ".."), ("/{+a}", "x/../y"), ("/{a}", "\ud800")])
def test_what_cannot_stand_in_a_url(template, value):
    with pytest.raises(Unfillable):
        fill_url(template, {"a": value}.get)


def test_only_placeholders_are_renamed():
    assert renamed('/{+a}/{{a}}?q={"a":"{a}"}', "x.{}".format) == '/{+x.a}/{{a}}?q={"a":"{x.a}"}'
