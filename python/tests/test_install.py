"""The package installs outside the checkout, and runs the guide's examples there."""

import os
import re
import subprocess
import sys

import pytest
from deployment import ROOT

EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "docs/guides/python.md").read_text("utf-8"), re.DOTALL)
OFFLINE = ["--quiet", "--no-index", "--no-build-isolation", "--no-cache-dir"]


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", *arguments], check=True)


def wheel(directory):
    pip("wheel", *OFFLINE, "--wheel-dir", directory, ROOT / "python")
    return next(directory.glob("*.whl"))


def git_url(_):
    return f"stitch-httpx @ git+{ROOT.as_uri()}#subdirectory=python"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_guide_runs_on_an_installed_package(source, gateway, tmp_path):
    site = tmp_path / "site"
    pip("install", *OFFLINE, "--target", site, source(tmp_path))
    assert (site / "stitch_httpx" / "py.typed").exists()
    keys = {"OPENAI_API_KEY": "key", "ANTHROPIC_API_KEY": "key"}
    env = {**os.environ, **keys, "PYTHONPATH": str(site), "PYTHONUTF8": "1"}
    assert EXAMPLES
    for example in EXAMPLES:
        gateway.cut(100)
        code = example.replace("http://127.0.0.1:8485", gateway.url)
        assert code != example
        output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=env, encoding="utf-8")
        assert (output, gateway.methods) == ("Hé!", ["POST", "GET"])
