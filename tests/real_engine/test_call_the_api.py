"""The examples of "Call the API", taken from the page, against real vLLM."""

import pytest

from tests import manual

PAGE = manual.DOCS / "tasks/call-the-api.md"
START = "tandem demo --engine vllm -f chat.yaml"


@pytest.mark.timeout(1500)
def test_the_clients_print_what_the_page_shows(tmp_path):
    assert START in PAGE.read_text()
    (tmp_path / "chat.yaml").write_text(manual.files(PAGE)["chat.yaml"])
    with manual.demo(START, tmp_path, tmp_path / "log", 1200) as (address, _):
        (page := tmp_path / PAGE.name).write_text(PAGE.read_text().replace(manual.ADDRESS, address))
        for name, text in manual.files(page).items():
            (tmp_path / name).write_text(text)
        manual.run(manual.steps(page), tmp_path)
