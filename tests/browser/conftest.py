"""One headless Chromium, and a page in it that fails its test by an error or by a request to another origin."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.yards import RIGGED_WORKER, RunningYard

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not program:
        pytest.fail("these tests need chromium on the PATH; on Debian, `apt-get install chromium`", pytrace=False)
    with sync_playwright() as playwright:
        # It keeps files in the home folder, which some users cannot write to.
        home = {"HOME": str(tmp_path_factory.mktemp("chromium"))}
        yield (launched := playwright.chromium.launch(executable_path=program, args=FLAGS, env=home))
        launched.close()


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with RunningYard(tmp_path_factory.mktemp("dashboard"), worker=RIGGED_WORKER) as yard:
        status, said = yard.command("dashboard", "--no-open", "--json")
        assert status == 0, said
        yard.address = json.loads(said)["url"]
        yard.url, yard.token = yard.address.split("#token=")
        yard.origin = yard.url.removesuffix("/dashboard/")
        yield yard


@pytest.fixture
def yard(served):
    yield served
    served.reset()


@pytest.fixture
def page(browser, yard):
    with browser.new_context() as context:
        page, asked = context.new_page(), []
        page.errors = []
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
        yield page
        assert page.errors == []
        assert [url for url in asked if not url.startswith((f"{yard.origin}/", "file:")) or yard.token in url] == []
