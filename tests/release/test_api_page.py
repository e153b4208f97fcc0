"""docs/api.md says what the code says."""

import re

import pytest
from api_page import page
from helpers import ROOT


@pytest.fixture(scope="module")
def fresh():
    return page()


def test_the_page_is_up_to_date(fresh):
    assert (ROOT / "docs/api.md").read_text() == fresh, "Run `make api`"


def test_every_entry_says_what_it_is_for(fresh):
    without_code = re.sub(r"^```text\n.*?^```\n\n?", "", fresh, flags=re.MULTILINE | re.DOTALL)
    assert not re.findall(r"^### (.*)\n\n(?=#|\*\*Returns|- `|\Z)", without_code, re.MULTILINE)
    assert not re.findall(r"^- `[^`]*`$", without_code, re.MULTILINE)
