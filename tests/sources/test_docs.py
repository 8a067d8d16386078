"""The example in docs/sql.md, taken as far as its intervals."""

import re
from pathlib import Path

from tests.sources.support import counts, pulled
from tests.support.streams import ROLLING, bounds

PAGE = Path(__file__).parents[2] / "docs/sql.md"


def test_the_example_ends_in_a_calibrated_stream(idle, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1], {})
    service = idle(ROLLING + Path("shop.toml").read_text())
    assert counts(pulled(service, "demand")) == (40, 40, 0)
    assert bounds(service.history("demand")[-1]) == [[95, 105]]
