"""Runs the manual. `python -m tests.manual` rewrites its output and its pictures.

A `text` block straight after a `python` block is what that code prints. A picture after
either is the figure that the code leaves open.
"""

import contextlib
import io
import re
import tempfile
from pathlib import Path

import pytest

from benchmarks import data
from benchmarks.harness import save_picture

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(
    r"^```python\n(?P<code>.*?)^```\n"
    r"(?:\n```text\n(?P<output>.*?)^```\n)?"
    r"(?:\n!\[[^\]]*\]\((?:docs/)?pictures/(?P<picture>[\w-]+)\.png\))?",
    re.DOTALL | re.MULTILINE,
)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if EXAMPLE.search(page.read_text("utf-8"))
]


def run_examples(text):
    """Run a page in the working directory, and yield each example and its output."""
    for version in re.findall(r'fetch_movielens\("(\w+)"\)', text):
        data.get_directory(f"ml-{version}")  # without a copy, stop rather than download
    for name in set(re.findall(r'read_csv\("([\w-]+)/', text)):
        Path(name).symlink_to(data.get_directory(name))
    namespace = {"__name__": "__main__"}
    for example in EXAMPLE.finditer(text):
        if re.search(r"^(from|import) implicit", example["code"], re.MULTILINE):
            pytest.importorskip("implicit")  # it has no build for Python 3.15
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(example["code"], namespace)
        yield example, re.sub(r" +\n", "\n", printed.getvalue())


def rewrite_outputs(page):
    import matplotlib.pyplot as plt

    text, parts, offset = page.read_text("utf-8"), [], 0
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for example, printed in run_examples(text):
            if example["output"] is not None:
                parts += [text[offset : example.start("output")], printed]
                offset = example.end("output")
            if example["picture"]:
                save_picture(plt.gcf(), example["picture"])
            plt.close("all")
    page.write_text("".join([*parts, text[offset:]]), "utf-8")


if __name__ == "__main__":
    for page in PAGES:
        rewrite_outputs(page)
