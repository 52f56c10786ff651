"""The web page, in headless Chromium."""

import pytest
from playwright.sync_api import expect, sync_playwright

from support.operating import listening
from support.servers import program
from support.shop import order, write_shop

MARKUP = "<img src=x onerror=\"document.title='run'\"><b>bold</b>"
_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]


@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium", "chromium", "chromium-browser", "google-chrome")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=_FLAGS)


@pytest.fixture(scope="module")
def shop(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    write_shop(folder)
    with listening(folder, "app.toml") as run:
        run.send(order(1, 500, MARKUP), order(2), {"type": "Paid", "id": 2})
        yield run


@pytest.fixture
def page(browser, shop):
    """It must raise nothing, load nothing from elsewhere, and make no element of any text."""
    page, problems = browser.new_page(), []
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda each: each.url.startswith(shop.url) or problems.append(each.url))
    yield page
    assert not problems
    assert (page.title(), page.locator("main img").count()) == ("correlator", 0)
    page.close()


def test_it_shows_nothing_without_the_token(page, shop):
    page.goto(shop.url)
    assert page.evaluate("fetch('status').then((response) => response.status)") == 401
    page.get_by_label("Token").fill("wrong")
    page.get_by_role("button", name="Open").click()
    expect(page.get_by_role("alert")).to_contain_text("not the token")
    assert "Orders" not in page.content()
    page.get_by_label("Token").fill(shop.token)
    page.get_by_role("button", name="Open").click()
    expect(page.locator("#monitors")).to_contain_text("Orders")


def test_it_follows_the_run_and_shows_markup_as_text(page, shop):
    page.goto(shop.command("page", "--print").stdout.strip())
    expect(page.locator("#graph .node")).to_contain_text(["HTTP API", "shop", "books", "out"])
    assert shop.token not in page.url
    expect(page.locator("#output")).to_contain_text("<b>bold</b>")
    expect(page.locator("figure").first).to_contain_text("usual")
    expect(page.locator("#plots")).to_contain_text(MARKUP)
    expect(page.locator(".tile").first).to_contain_text("3 in all")
    shop.send(order(3, note="fresh"))
    expect(page.locator("#output tbody tr").first).to_contain_text("fresh")
    expect(page.locator("tr.listener", has_text="take").locator("td").nth(5)).to_have_text("3")

    page.get_by_role("link", name="Errors").click()
    page.get_by_text(f"ValueError: too large: {MARKUP}").first.click()
    expect(page.locator("details pre").last).to_contain_text("raise ValueError")

    page.get_by_role("link", name="State").click()
    expect(page.get_by_label("Monitor")).to_contain_text("Orders in shop")
    page.get_by_label("Key", exact=True).fill("1")
    page.keyboard.press("Enter")
    expect(page.locator("#instances")).to_contain_text("Listening for settle, after")
    expect(page.locator("#instances")).to_contain_text("<b>bold</b>")
    page.get_by_label("Key starts with").fill("order 1")
    page.keyboard.press("Enter")
    expect(page.locator("#rows tbody tr")).to_contain_text(["<b>bold</b>"])


def test_its_forms_create_edit_and_delete_an_instance(page, shop):
    page.goto(f"{shop.url}/#token={shop.token}")
    page.get_by_role("link", name="Scenarios").click()
    page.get_by_label("Instance").fill(MARKUP)
    page.get_by_label("limit").fill("high")
    page.get_by_role("button", name="Create").click()
    expect(page.get_by_role("alert")).to_contain_text("cannot be 'high'")
    page.get_by_label("limit").fill("900")
    page.get_by_label("tag").fill("7")
    page.get_by_role("button", name="Create").click()
    page.get_by_role("button", name="Edit").click()
    page.get_by_label("limit").fill("800")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#scenario-list tbody")).to_contain_text("limit=800")
    [instance] = shop.get("/scenarios")[0]["instances"]
    assert (instance["name"], instance["params"]) == (MARKUP, {"limit": 800, "tag": "7"})
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_text("No instance is running.")).to_be_visible()
