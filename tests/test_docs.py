"""The manual's snippets, the docstrings' examples and the quickstart all run."""

import ast
import doctest
import importlib
import importlib.util
import pkgutil
import re
import runpy
from pathlib import Path

import pytest

import thalweg as tw
from bench.__main__ import SUITES

ROOT = Path(__file__).parent.parent
PAGES = {
    page.name: snippets
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (snippets := re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
}
MODULES = ["thalweg", *(module.name for module in pkgutil.walk_packages(tw.__path__, "thalweg."))]
# Read rather than imported, since some modules need optional packages.
PROMPTS = {
    name: count
    for name in MODULES
    if (count := Path(importlib.util.find_spec(name).origin).read_bytes().count(b">>> "))
}


@pytest.mark.parametrize("page", PAGES)
def test_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    namespace = {}
    for snippet in PAGES[page]:
        exec(compile(snippet, page, "exec"), namespace)


@pytest.mark.parametrize("module", PROMPTS)
def test_docstring_examples(module):
    loaded, runner = importlib.import_module(module), doctest.DocTestRunner()
    # Public classes name `thalweg` as their module, so doctest would pass them over.
    source = Path(loaded.__file__).read_text("utf-8")
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            text = ast.get_docstring(node) or ""
            runner.run(
                doctest.DocTestParser().get_doctest(text, dict(vars(loaded)), module, None, 0)
            )
    failed, attempted = runner.failures, runner.tries
    # An example that doctest skips or cannot find is a failure too.
    assert attempted == PROMPTS[module]
    assert not failed


def test_the_quickstart_compares_the_solvers(capsys):
    runpy.run_path(str(ROOT / "examples" / "quickstart.py"))
    rows = re.findall(r"^\w+ +\d+ +[\d.]+ +(\S+) +([\d.]+)$", capsys.readouterr().out, re.MULTILINE)
    assert len(rows) == 11
    assert all(float(gap) < 0.01 and float(accuracy) > 0.9 for gap, accuracy in rows)


def test_every_benchmark_suite_can_be_imported():
    for name in SUITES:
        assert callable(importlib.import_module(f"bench.{name}").run)
