"""A real Chromium, which reaches nothing but this machine. It is found on PATH, or in `CHROMIUM`."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="session")
def browser():
    """Playwright's `Browser`. Its `new_page` takes a viewport, or a phone's traits."""
    program = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert program, "These tests need Chromium: install it, or name it in CHROMIUM."
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=FLAGS) as it,
    ):
        yield it


@pytest.fixture
def page(browser):
    """A laptop's window, with nothing remembered from other tests."""
    with browser.new_page(viewport={"width": 1280, "height": 800}) as page:
        page.set_default_timeout(120_000)
        yield page
