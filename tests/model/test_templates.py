from urllib.parse import unquote

import pytest

from trio_tasks._model.templates import fill_url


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
