"""The demo storefront, in a real browser."""

import re
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from item2vec.app.storefront import pictures
from item2vec.trainer.core.synthetic_shop import CATEGORIES, STYLES
from tests.support.processes import CLI_COMMAND, run_service

expect.set_options(timeout=60_000)


def test_a_click_in_a_list_is_attributed_the_revenue_of_the_order(browser, tmp_path):
    real_log = tmp_path / "events.sqlite"
    env = {"ITEM2VEC_ADMIN_KEY": "admin-secret", "ITEM2VEC_EVENTS_DB": f"sqlite:///{real_log}"}
    with run_service(None, env=env, command=[*CLI_COMMAND, "demo", "--port", 0]) as client:
        page, errors = browser.new_context().new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))
        page.add_init_script("window.setTimeout = () => 0")  # disable list timeouts, for slow machines
        page.goto(re.search(r"Storefront: (\S+)", client.process.log())[1])
        page.get_by_role("button", name="Accept").click()
        page.get_by_role("link", name="Tea", exact=True).click()
        page.get_by_role("link", name="Sage teapot").click()
        page.get_by_role("list", name="Often bought with").get_by_role("link").first.click()
        page.wait_for_url(lambda url: not url.endswith("/1001"))
        price = float(page.locator(".product .price").inner_text().removeprefix("$"))
        page.get_by_role("button", name="Add to cart").click()
        expect(page.get_by_role("list", name="Goes well with your cart").get_by_role("link")).to_have_count(6)
        page.get_by_role("link", name="Check out").click()
        page.get_by_role("button", name="Place order").click()
        expect(page.get_by_role("link", name="Cart (0)")).to_be_visible()
        assert errors == []

        with page.expect_popup() as popup:
            page.get_by_role("link", name="See the results").click()
        expect(popup.value.get_by_role("row", name="product-page")).to_contain_text(str(price))

        results_url = client.get(page.get_by_role("link", name="See the results").get_attribute("href")).headers[
            "location"
        ]
        headers = {"authorization": "Bearer " + re.search("key=([^&]+)", results_url)[1]}
        totals = client.get("/results", headers=headers).json()["placements"]["product-page"]
        assert (totals["clicks"], totals["orders"], totals["revenue"]) == (1, 1, pytest.approx(price))
        assert client.get("/admin/rules", headers=headers).status_code == 401
        assert client.get("/recommend?user_id=7", headers=headers).status_code == 401
    assert not real_log.exists()


def test_every_product_has_a_distinct_image():
    titles = [
        f"{style} {product_type}"
        for style in STYLES
        for product_types in CATEGORIES.values()
        for product_type in product_types
    ]
    assert len({ElementTree.canonicalize(pictures.render_product_svg(title)) for title in titles}) == len(titles)
    assert list(CATEGORIES) == pictures.CATEGORIES
