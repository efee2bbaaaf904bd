"""The package installs outside the checkout, and runs the guide's examples there."""

import os
import re
import subprocess
import sys

import httpx
import openai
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


@pytest.mark.parametrize("wrapped", [False, True], ids=["as it is", "as the cause of the SDK's own error"])
def test_the_guide_catches_a_partial_answer(wrapped, gateway, model, run, monkeypatch, capsys):
    def as_from_openai_3_14(stream, chunks=openai.Stream.__iter__):
        try:
            yield from chunks(stream)
        except httpx.TransportError as error:
            raise openai.APIConnectionError(request=stream.response.request) from error

    if wrapped:
        monkeypatch.setattr(openai.Stream, "__iter__", as_from_openai_3_14)
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    monkeypatch.setitem(model.runs, None, run)  # The guide sends no X-Test.
    run.dies = True
    gateway.cut(None)
    program = {}
    exec(EXAMPLES[0].replace("http://127.0.0.1:8485", gateway.url), program)
    program["client"].close()
    assert capsys.readouterr().out.startswith("Hé\nThe answer is incomplete: the stream is partial: the run failed")
