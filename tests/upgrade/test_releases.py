"""The other tests here compare today's code with a release, and never with itself."""

import subprocess
from pathlib import Path

import perdure
from upgrade.interpreters import output_of

WHICH = "import json, perdure; print(json.dumps([perdure.__version__, perdure.__path__[0]]))"


def git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=Path(__file__).parents[2], text=True).splitlines()


def test_each_side_has_its_own_binary(release):
    # The version comes from the binary, and a release is built with its commit in it.
    version, _ = output_of(release.python, "-c", WHICH)
    assert version.endswith(f"+{release.commit}")
    assert "+" not in perdure.__version__


def test_the_release_has_the_python_files_of_its_commit(release):
    package = Path(output_of(release.python, "-c", WHICH)[1])
    files = sorted(package.rglob("*.py"))
    installed = dict(zip((str(file.relative_to(package)) for file in files), git("hash-object", *files), strict=True))
    committed = (line.split() for line in git("ls-tree", "-r", f"{release.commit}:python/perdure"))
    assert installed == {name: digest for _, _, digest, name in committed if name.endswith(".py")}
