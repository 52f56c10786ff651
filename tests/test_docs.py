"""Every Python and console example in the README and under docs/ runs.

The examples of a page run in order, as one module, in an empty directory. One whose first line
names a file, like `# monitors.py` or `# app.toml`, is written there. A Python file is then imported
under its own name, and the examples after it see its names. A data file is named after the language
of its fence. Each command of a console example must print what follows it, and has a copy of the
samples at hand.
"""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from textwrap import dedent
from types import ModuleType

import pytest

ROOT = Path(__file__).parents[1]
FENCE = re.compile(r"^( *)```([^\n]*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"# (\w[\w/-]*\.(?:py|toml))\n")


def examples(page):
    """The language, the number of lines before it, and the text of each fenced block."""
    text = page.read_text(encoding="utf-8")
    return [
        (found[2], text.count("\n", 0, found.start(3)), dedent(found[3]))
        for found in FENCE.finditer(text)
    ]


PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if any(language in ("python", "console") for language, _, _ in examples(page))
]


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Snapshots name classes by module, so the examples need a real one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setitem(sys.modules, "example", ModuleType("example"))
    yield sys.modules["example"]
    for name, loaded in list(sys.modules.items()):
        if Path(vars(loaded).get("__file__") or "").is_relative_to(tmp_path):
            del sys.modules[name]


def run_page(page, module):
    for language, lines_before, text in examples(page):
        named = FILE_NAME.match(text) or re.fullmatch(r"\w+ (\S+\.\w+)", language)
        if named:
            file = Path(named[1])
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text, encoding="utf-8")
        if language == "python" and named:
            # Imported, not run again, so that an app and the page have the same event classes.
            name = ".".join(file.with_suffix("").parts)
            spec = spec_from_file_location(name, file.resolve())
            sys.modules[name] = module_from_spec(spec)
            spec.loader.exec_module(sys.modules[name])
            names = vars(sys.modules[name])
            vars(module).update({key: names[key] for key in names if not key.startswith("__")})
        elif language == "python":
            exec(compile("\n" * lines_before + text, page, "exec"), vars(module))
        elif language == "console":
            run_commands(text)


def run_commands(text):
    if "samples/" in text:
        shutil.copytree(ROOT / "samples", "samples", dirs_exist_ok=True)
    folder, path = ".", f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
        command, _, shown = step.partition("\n")
        if command.startswith("cd "):
            folder = command[3:]
            continue
        result = subprocess.run(
            command, shell=True, cwd=folder, env={**os.environ, "PATH": path}, capture_output=True
        )
        assert (result.returncode, result.stdout.decode().strip()) == (0, shown.strip()), result


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, module):
    run_page(page, module)


def test_a_wrong_example_fails_at_its_line_of_the_page(module, tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\n# shared.py\nx = 1\n```\n\n```python\nassert x == 2\n```\n")
    with pytest.raises(AssertionError) as caught:
        run_page(page, module)
    assert (caught.traceback[-1].path, caught.traceback[-1].lineno + 1) == (page, 7)


def test_a_command_that_prints_something_else_fails(module):
    run_commands("$ echo one\none\n")
    with pytest.raises(AssertionError):
        run_commands("$ echo one\ntwo\n")


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_links_between_pages_lead_somewhere():
    broken = []
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(
            r"\]\(([^):#]*)#?([^):]*)\)", FENCE.sub("", page.read_text())
        ):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append((page.name, file, anchor))
    assert broken == []
