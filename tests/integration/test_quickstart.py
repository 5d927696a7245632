"""The quickstart's commands, taken from the page."""

import yaml

from tandem.sandbox.staging import EXAMPLE
from tests import manual

PAGE = manual.DOCS / "quickstart.md"


def test_the_quickstart_prints_what_the_page_shows(tmp_path):
    (page := tmp_path / PAGE.name).write_text(PAGE.read_text().replace("/tmp/tandem-demo", str(tmp_path / "state")))
    assert [yaml.safe_load(block) for block in manual.blocks(page, "yaml")] == [yaml.safe_load(EXAMPLE.read_text())]

    start = manual.steps(page)[0]
    with manual.demo(start.command, manual.ROOT, tmp_path / "log", 300) as (address, printed):
        page.write_text(page.read_text().replace(manual.ADDRESS, address))
        start, *rest = manual.steps(page)
        assert manual.matches(start.output, printed), printed
        manual.run(rest, manual.ROOT)
