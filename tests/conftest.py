import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
os.environ["RAPTORBT_NO_VERSION_CHECK"] = "1"  # the peer would otherwise call out when imported
os.environ["TRUETUNE_OFFLINE"] = "1"  # a download must be given the address of a test's own server
os.environ["PYTHONPATH"] = os.pathsep.join([str(ROOT / "src"), str(ROOT)])


@pytest.fixture(scope="session")
def shared_data():
    """Real market data that may not be redistributed, read in place from beside the checkout."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real test data is not beside the checkout")
    return folder


@pytest.fixture(params=["made", "real"])
def real_data(request):
    """Runs a test twice: with None, for it to make its own input, and with the folder of real data."""
    return request.getfixturevalue("shared_data") if request.param == "real" else None


@pytest.fixture(scope="session", autouse=True)
def _away_from_the_users_history(tmp_path_factory):
    """For fixtures that outlive a test."""
    os.environ["TRUETUNE_HOME"] = str(tmp_path_factory.mktemp("home"))


@pytest.fixture
def fresh_history(tmp_path_factory, monkeypatch):
    """Call it to start again as another user would."""
    return lambda: monkeypatch.setenv("TRUETUNE_HOME", str(tmp_path_factory.mktemp("home")))


@pytest.fixture(autouse=True)
def _in_a_fresh_folder(tmp_path, tmp_path_factory, monkeypatch):
    """No test may see another's research."""
    monkeypatch.setenv("TRUETUNE_HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRUETUNE_CACHE", str(tmp_path / ".cache"))


@pytest.fixture(autouse=True)
def _as_on_a_slow_machine(monkeypatch):
    """A test of a model gets the luck test by setting `audit.repeats`, so that none depends on the clock."""
    monkeypatch.setattr("truetune.audit.duration.LUCK_BUDGET", 0)
    monkeypatch.setattr("truetune.audit.duration._START_UP", 0)


@pytest.fixture
def command():
    """Runs `truetune` in a new process. With --json, the result has the parsed object as `.json`."""

    def run(*arguments, expect=0, cwd=None):
        line = [sys.executable, "-m", "truetune", *map(str, arguments)]
        done = subprocess.run(line, capture_output=True, text=True, cwd=cwd, check=False)
        assert done.returncode == expect, done.stderr
        assert "Traceback" not in done.stderr
        done.json = json.loads(done.stdout) if "--json" in arguments else None
        return done

    return run


@pytest.fixture
def open_page():
    """Opens an HTML file in Chromium. The page has `.problems`: script errors and network requests."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)

        def open_file(path, width=1200, **device):
            page = browser.new_page(viewport={"width": width, "height": 900}, **device)
            page.set_default_timeout(120_000)  # other tests may have the cores
            page.problems = problems = []
            page.on("pageerror", lambda error: problems.append(str(error)))
            page.on("console", lambda said: said.type == "error" and problems.append(said.text))
            page.on("request", lambda sent: sent.url.startswith("http") and problems.append(sent.url))
            page.goto(Path(path).resolve().as_uri())
            page.wait_for_selector(".plot .main-svg")
            return page

        yield open_file
        browser.close()
