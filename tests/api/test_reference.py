"""The manual leaves nothing out: its reference has every public name, and its navigation and index have every page."""

import ast
import re

from support.manual import DOCS, ROOT

PAGES = sorted(page.relative_to(DOCS).as_posix() for page in DOCS.rglob("*.md"))


def public_names():
    """Reads each public module's `__all__` from its source, since an integration's library may not be installed."""
    for source in (ROOT / "python").glob("perdure/**/*.py"):
        parts = source.relative_to(ROOT / "python").with_suffix("").parts
        module = ".".join(parts).removesuffix(".__init__")
        if "._" in module:
            continue
        for node in ast.parse(source.read_text()).body:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
                yield from (f"{module}.{name}" for name in ast.literal_eval(node.value) if name != "__version__")


def test_the_reference_has_each_public_name_once():
    expected = sorted(public_names())
    assert {"perdure.Workflow", "perdure.testing.Clock", "perdure.integrations.django.store"} < set(expected)
    text = "".join(page.read_text() for page in DOCS.glob("reference/*.md"))
    assert sorted(re.findall(r"^::: (.*)$", text, re.MULTILINE)) == expected


def test_the_navigation_has_each_page_once():
    # Python 3.10 has no TOML parser, and only the navigation names pages.
    settings = re.sub(r"(?m)^ *#.*", "", (ROOT / "zensical.toml").read_text())
    assert sorted(re.findall(r'"([^"]+\.md)"', settings)) == PAGES


def test_the_index_links_to_every_page():
    linked = re.findall(r"\]\(([^)#]+\.md)", (DOCS / "index.md").read_text())
    assert sorted({"index.md", *linked}) == PAGES
