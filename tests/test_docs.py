"""Every example of the manual prints what it shows, and every script runs."""

import os
import pkgutil
import re
import runpy

import pytest

from tests.manual import PAGES, ROOT, run_examples

SCRIPTS = sorted(ROOT.glob("examples/*.py"))


@pytest.fixture(autouse=True)
def isolate_working_directory(tmp_path, monkeypatch):
    plt = pytest.importorskip("matplotlib.pyplot")

    def render_figures():
        for number in plt.get_fignums():
            plt.figure(number).draw_without_rendering()

    monkeypatch.setattr(plt, "show", render_figures)
    if "SKBIP_DATA" in os.environ:
        monkeypatch.setenv("SKBIP_DATA", os.path.abspath(os.environ["SKBIP_DATA"]))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_manual_example_prints_documented_output(page):
    for example, printed in run_examples(page.read_text("utf-8")):
        assert printed.split() == (example["output"] or "").split()
        if example["picture"]:
            assert (ROOT / f"docs/pictures/{example['picture']}.png").exists()


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_gallery_script_runs_and_is_listed(script, capsys):
    runpy.run_path(script, run_name="__main__")
    assert capsys.readouterr().out
    assert script.name in (ROOT / "docs/gallery.md").read_text("utf-8")


def test_architecture_page_names_existing_code():
    text = (ROOT / "docs/architecture.md").read_text("utf-8")
    names = re.findall(r"`(\w+(?:\.\w+)+)`", text)
    assert len(names) > 20
    for name in names:
        pkgutil.resolve_name(f"skbip.{name}")
