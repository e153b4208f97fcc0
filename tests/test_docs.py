"""Every example in the docs runs, as does every one in the released docs, and every link leads somewhere.

A `text` block straight after a `python` or `bash` example, with no prose between, must be all that the example
prints to standard output. As in doctest, `...` stands for any text, and the amount of white space does not matter.
"""

import doctest
import os
import re
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest
from helpers import ROOT

PAGES = sorted((ROOT / "docs").glob("*.md"))
WALK_THROUGHS = {"experiments", "laws"}
SHARED_PAGES = (
    "tutorial experiments laws importing queries pictures reports studies own-models cube clusters fits data"
)
RELEASED_PAGES = {
    "18af69b": "generalisation queries reports",  # its other examples are the same in the next release
    "17fb617": f"{SHARED_PAGES} deep-linear generalisation free-probability kernels power-law",
    "aa0994d": f"{SHARED_PAGES} deep-linear kernels",
}
RELEASE_IN_CI = "17fb617"
# Where a released example no longer runs: its release and page, its text, the text that replaces it, and the words of
# CHANGELOG.md that tell users so.
UPGRADES = []
# Blocks of all kinds run in one interpreter, in order, so that Python blocks share their names.
# A null character ends the output of each.
RUNNER = """
import pathlib, re, subprocess, sys
names = {"__name__": "__main__"}
for language, text in re.findall(sys.argv[2], pathlib.Path(sys.argv[1]).read_text()):
    if file := re.match(r"# file: (.+)\\n", text):
        pathlib.Path(file[1]).parent.mkdir(exist_ok=True)
        pathlib.Path(file[1]).write_text(text[file.end():])
    elif language == "python":
        exec(compile(text, "<example>", "exec"), names)
    elif language == "bash":
        subprocess.run(["bash", "-eo", "pipefail", "-c", text], check=True)
    print(end="\\0")
"""
BLOCK = r"(?ms)^```(\w*)\n(.*?)^```"


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=[] if page.stem in WALK_THROUGHS else [pytest.mark.exhaustive])
        for page in PAGES
        if re.search("```(python|bash)", page.read_text())
    ],
)
def test_examples_run(page, tmp_path):
    wrong = misprints(page.read_text(), run_examples(page, tmp_path))
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize(
    ("shown", "is_wrong"),
    [
        ("```text\na 1.25\nb 2\n```", False),
        ("```text\na   1.2...\n...\n```", False),
        ("```text\na 1.26\nb 2\n```", True),
        ("```text\na 1.25\n```", True),
        ("A formula:\n\n```text\nc = 3\n```", False),
    ],
)
def test_shown_output_is_compared(shown, is_wrong, tmp_path):
    text = f"```python\nprint('first')\n```\n\n```bash\necho a 1.25; echo b 2\n```\n\n{shown}\n"
    (tmp_path / "page.md").write_text(text)
    assert bool(misprints(text, run_examples(tmp_path / "page.md", tmp_path))) == is_wrong


@pytest.mark.slow
@pytest.mark.parametrize(
    ("release", "name"),
    [
        pytest.param(release, name, marks=[] if release == RELEASE_IN_CI else [pytest.mark.exhaustive])
        for release, names in RELEASED_PAGES.items()
        for name in names.split()
    ],
)
def test_released_examples_run(release, name, tmp_path):
    shown = subprocess.run(
        ["git", "show", f"{release}:docs/{name}.md"], cwd=ROOT, capture_output=True, text=True
    )
    if shown.returncode and "CI" not in os.environ:
        pytest.skip("this copy lacks the release's history")
    text = shown.stdout
    assert re.search("```(python|bash)", text), shown.stderr
    now = ROOT / f"docs/{name}.md"
    if release != RELEASE_IN_CI and now.exists() and examples(text) == examples(now.read_text()):
        pytest.skip("the present page has the same examples")
    for page, old, new, step in UPGRADES:
        if page == (release, name):
            assert old in text and step in (ROOT / "CHANGELOG.md").read_text()
            text = text.replace(old, new)
    (tmp_path / "page.md").write_text(text)
    run_examples(tmp_path / "page.md", tmp_path)


def examples(text):
    return [block for block in re.findall(BLOCK, text) if block[0] != "text"]


def run_examples(page, folder):
    """What each block of the page prints."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "MPLBACKEND": "Agg"}
    command = [sys.executable, "-u", "-c", RUNNER, page, BLOCK]
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]
    return result.stdout.split("\0")


def misprints(text, printed):
    """A message for each example that does not print what the page shows."""
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    return [
        f"{example[2]}\nThe page shows:\n{shown[2]}\nIt prints:\n{output}"
        for (example, shown), output in zip(pairwise(re.finditer(BLOCK, text)), printed, strict=False)
        if example[1] in ("python", "bash")
        and shown[1] == "text"
        and text[example.end() : shown.start()].isspace()
        and not doctest.OutputChecker().check_output(shown[2], output, flags)
    ]


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for page in (ROOT / "README.md", *PAGES):
        for target, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
    assert all(f"docs/{page.name}" in (ROOT / "README.md").read_text() for page in PAGES)
