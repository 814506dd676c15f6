"""The web component in a real browser, on pages of another origin."""

import json
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pandas as pd
import pytest
from playwright.sync_api import expect

from item2vec import update_catalog
from tests.app.storefront.theme import build_product, render_cart_page, render_product_page
from tests.support.processes import (
    ADMIN_HEADERS,
    KEY_ENVIRONMENT,
    MONITOR_HEADERS,
    REPOSITORY_ROOT,
    run_service,
    wait_until,
)
from tests.support.shopify import WEBHOOK_SECRET, make_line_item, make_order, post_webhook
from tests.support.shops import get_item_ids

XSS_TITLE = "<img src=x onerror=alert(1)></a><script>alert(2)</script>"
IMAGE_DATA_URL = "data:image/svg+xml,<svg xmlns='http://www.w3.org/2000/svg'/>"
BASIC_SNIPPET, CONSENT_SNIPPET, SHOPIFY_HEAD = re.findall(
    r"^```html\n(.*?)^```", (REPOSITORY_ROOT / "docs/storefront.md").read_text(), re.M | re.S
)
SCRIPT_TAG = BASIC_SNIPPET.splitlines()[0]
# A stub of Shopify's Customer Privacy API.
SHOPIFY_STUB = """<script>
  window.Shopify = { routes: { root: "/" }, loadFeatures: (features, loaded) => setTimeout(() => {
    Shopify.customerPrivacy = { analyticsProcessingAllowed: () => sessionStorage.allowed === "true" };
    loaded();
  }) };
  function setConsent(allowed) {
    sessionStorage.allowed = allowed;
    document.dispatchEvent(new CustomEvent("visitorConsentCollected"));
  }
</script>"""
expect.set_options(timeout=60_000)


class ShopRequestHandler(BaseHTTPRequestHandler):
    """Serves `server.html` at every path, and stores cart attributes as Shopify does."""

    def do_GET(self):
        self.send_body(self.server.html.encode())

    def do_POST(self):
        assert self.path == "/cart/update.js"
        self.server.cart |= json.loads(self.rfile.read(int(self.headers["content-length"])))["attributes"]
        self.send_body(b"{}")

    def send_body(self, body):
        self.send_response_only(200)
        self.send_header("content-type", "text/html; charset=utf-8")
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture(scope="module")
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), ShopRequestHandler) as server:
        server.origin, server.cart = f"http://localhost:{server.server_port}", {}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def client(shop, trained, site, tmp_path_factory):
    store = shutil.copytree(trained, tmp_path_factory.mktemp("widget") / "store")
    catalogue = pd.read_csv(shop / "catalog.csv")
    catalogue["url"], catalogue["image"] = "/products/" + catalogue.item_id.astype(str), IMAGE_DATA_URL
    catalogue.loc[200, ["title", "url", "image"]] = XSS_TITLE, " JaVa\tScript:alert(3)", "javascript:alert(4)"
    catalogue.loc[201, ["url", "image"]] = "data:text/html,<script>alert(5)</script>", 'x" onerror="alert(6)'
    update_catalog(catalogue, store)
    env = KEY_ENVIRONMENT | {"ITEM2VEC_SHOPIFY_SECRET": WEBHOOK_SECRET}
    with run_service(store, "--cors-origin", site.origin, "--track", env=env) as client:
        yield client


@pytest.fixture
def page(browser, site, client):
    """A page whose `open_html(html)` opens the shop with that markup. An uncaught error or dialog fails the test."""
    context, errors = browser.new_context(), []
    page = context.new_page()
    page.warnings, page.fetch_requests = [], []

    def dismiss_dialog(dialog):
        errors.append(dialog.message)
        dialog.dismiss()

    def record_warning(message):
        if message.type == "warning":
            page.warnings.append(message.text)

    def record_fetch(request):
        if request.resource_type == "fetch":
            page.fetch_requests.append(request)

    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", dismiss_dialog)
    page.on("console", record_warning)
    page.on("request", record_fetch)

    def open_html(html, origin=site.origin, service=client):
        html = re.sub(r"<item2vec-list(?![^>]*timeout)", '<item2vec-list timeout="60000"', html)
        site.html = '<!doctype html><html lang="en"><body>' + html.replace(
            "http://localhost:8000", get_base_url(service)
        )
        page.goto(origin)

    page.open_html = open_html
    yield page
    context.close()
    assert errors == []


def get_base_url(client):
    return str(client.base_url).rstrip("/")


def build_widget_html(attributes):
    return f"{SCRIPT_TAG}<item2vec-list {attributes}></item2vec-list>"


def get_titles(response):
    return [item["title"] for item in response.json()["items"]]


def get_title_elements(page):
    return page.locator("[part=title]")


def get_sent_events(page):
    return [
        json.loads(request.post_data)["events"][0] for request in page.fetch_requests if request.url.endswith("/events")
    ]


def get_placement_totals(client, placement):
    return client.get("/results", headers=MONITOR_HEADERS).json()["placements"].get(placement, {})


def wait_until_with_events(page, condition):
    """Wait until `condition` is true. Playwright dispatches page events only during a call, so make one per poll."""
    return wait_until(lambda: page.wait_for_timeout(1) or condition())


def assert_nothing_shown(page, state):
    expect(page.locator("item2vec-list")).to_have_attribute("state", state)
    expect(page.locator("item2vec-list")).to_be_hidden()
    assert page.locator("item2vec-list").evaluate("list => list.shadowRoot.childElementCount") == 0


def test_the_basic_snippet_shows_a_list_and_stores_nothing_without_consent(page, client):
    page.open_html(BASIC_SNIPPET)
    expect(get_title_elements(page)).to_have_text(get_titles(client.get("/similar/1001")))
    page.get_by_role("link").first.click()
    page.wait_for_url("**/products/*")
    expect(get_title_elements(page)).to_have_count(10)
    assert {request.url for request in page.fetch_requests} == {
        f"{get_base_url(client)}/similar/1001?placement=product-page"
    }
    assert page.context.storage_state() == {"cookies": [], "origins": []}
    assert page.evaluate("[item2vec.visitorId, sessionStorage.length]") == [None, 0]


@pytest.mark.parametrize(
    ("attributes", "equivalent_url"),
    [
        (
            'kind="bought-together" item="1001" k="3" where="price<=30; category!=Tea" different="brand"',
            "/bought-together/1001?k=3&where=price<=30&where=category!=Tea&different=brand",
        ),
        ('kind="recommend" items="1001, 1009" diversity="0.5"', "/recommend?item=1001&item=1009&diversity=0.5"),
        ('kind="recommend" item="1001" exclude=\'["1009", 1017]\'', "/recommend?item=1001&exclude=1009&exclude=1017"),
        ('kind="similar" item="a/b?c#d" fallback', "/popular"),
        ('kind="popular" k="4" offset="2"', "/popular?k=4&offset=2"),
        ('kind="trending"', "/trending"),
    ],
)
def test_attributes_map_to_request_parameters_for_every_kind(page, client, attributes, equivalent_url):
    page.open_html(build_widget_html(attributes))
    expect(get_title_elements(page)).to_have_text(get_titles(client.get(equivalent_url)))


def test_the_list_updates_with_its_attributes_and_ignores_a_stale_response(page, client):
    pending_routes = []
    page.route("**/similar/1100*", lambda route: pending_routes.append(route))
    page.open_html(build_widget_html('kind="similar" item="1100" heading="More"').replace("async", 'type="module"'))
    wait_until_with_events(page, lambda: pending_routes)
    page.locator("item2vec-list").evaluate(
        "(list, changes) => changes.forEach(change => list.setAttribute(...change))",
        [["item", "1001"], ["k", "2"], ["currency", "EUR"]],
    )
    expected = client.get("/similar/1001?k=2")
    expect(get_title_elements(page)).to_have_text(get_titles(expected))
    pending_routes[0].continue_()
    page.locator("item2vec-list").evaluate("list => list.setAttribute('link', '/p/{item_id}?t={title}')")
    first_item = expected.json()["items"][0]
    link = page.get_by_role("list", name="More").get_by_role(
        "link", name=f"{first_item['title']} €{first_item['price']}"
    )
    expect(link).to_have_attribute("href", re.compile(rf"/p/{first_item['item_id']}\?t=\w+%20\w+"))
    expect(get_title_elements(page)).to_have_text(get_titles(expected))
    assert len(page.fetch_requests) == 2
    assert page.warnings == []


def test_catalogue_values_are_escaped_and_parts_can_be_styled(page, site):
    style = "<style>item2vec-list::part(title) { color: rgb(1, 2, 3) }</style>"
    page.open_html(style + build_widget_html('kind="rank" candidates="1201,1202,1203" keep-order="1"'))
    expect(get_title_elements(page).first).to_have_text(XSS_TITLE)
    expect(get_title_elements(page).first).to_have_css("color", "rgb(1, 2, 3)")
    links = page.locator("[part=link]")
    assert links.evaluate_all("links => links.map(link => link.href)") == ["", "", f"{site.origin}/products/1203"]
    assert links.evaluate_all("links => links.map(link => link.querySelector('img')?.src.slice(0, 5))") == [
        None,
        "http:",
        "data:",
    ]
    links.first.click()


@pytest.mark.parametrize(
    ("attributes", "state", "warning"),
    [
        ('kind="similar" item="unknown"', "failed", "unknown"),
        ('kind="similar" item="1001" k="0"', "failed", "k: "),
        ('kind="../model"', "failed", "kind"),
        ('kind="recommend" items="[1001"', "failed", "JSON"),
        ('kind="popular" currency="euros"', "failed", "currency"),
        ('kind="popular" where="price<0"', "empty", None),
        ('kind="similar" item=""', "empty", None),
    ],
)
def test_a_failed_or_empty_list_shows_nothing(page, attributes, state, warning):
    page.open_html(build_widget_html(f'{attributes} heading="More" style="display: block; padding: 1em"'))
    assert_nothing_shown(page, state)
    if warning:
        assert warning in wait_until_with_events(page, lambda: page.warnings)[0]


def test_a_request_timeout_shows_nothing(page):
    page.route("**/popular*", lambda route: None)
    page.open_html(build_widget_html('kind="popular" timeout="50"'))
    assert_nothing_shown(page, "failed")
    assert "too long" in wait_until_with_events(page, lambda: page.warnings)[0]


def test_console_warnings_name_the_missing_service_option(page, site, trained):
    other_origin = f"http://127.0.0.1:{site.server_port}"
    page.open_html(BASIC_SNIPPET, origin=other_origin)
    assert_nothing_shown(page, "failed")
    assert f"--cors-origin {other_origin}" in wait_until_with_events(page, lambda: page.warnings).pop()

    with run_service(trained, "--cors-origin", site.origin) as untracked_client:
        page.open_html(CONSENT_SNIPPET + BASIC_SNIPPET, service=untracked_client)
        expect(get_title_elements(page)).to_have_count(10)
        assert "--track" in wait_until_with_events(page, lambda: page.warnings).pop()
    page.locator("item2vec-list").evaluate("list => list.setAttribute('k', '2')")
    assert_nothing_shown(page, "failed")
    assert "cannot be reached" in wait_until_with_events(page, lambda: page.warnings).pop()


def test_consent_creates_one_visitor_id_and_withdrawal_clears_it_in_every_tab(page, client, site):
    second_widget = '<item2vec-list kind="bought-together" item="1001" k="1"></item2vec-list>'
    page.open_html(CONSENT_SNIPPET + build_widget_html('kind="similar" item="1001" k="1"') + second_widget)
    expect(get_title_elements(page)).to_have_count(2)
    visitor_id = page.evaluate("item2vec.visitorId")
    assert get_sent_events(page) == [{"type": "view", "item_id": "1001", "visitor_id": visitor_id}]
    wait_until(
        lambda: (
            get_item_ids(client.get(f"/recommend?visitor_id={visitor_id}").json())
            != get_item_ids(client.get("/recommend").json())
        )
    )

    other_tab = page.context.new_page()
    other_tab.goto(site.origin)
    expect(get_title_elements(other_tab)).to_have_count(2)
    assert other_tab.evaluate("item2vec.visitorId") == visitor_id
    other_tab.evaluate("document.documentElement.dataset.item2vecConsent = false")
    page.wait_for_function("item2vec.visitorId === null")
    page.evaluate("item2vec.track('cart', '1001')")
    assert page.evaluate("localStorage.length") == 0
    assert len(get_sent_events(page)) == 1


def test_a_browser_without_local_storage_gets_lists_and_sends_no_events(page):
    page.add_init_script("Object.defineProperty(window, 'localStorage', { get() { throw new Error('refused') } })")
    page.open_html(CONSENT_SNIPPET + BASIC_SNIPPET)
    expect(get_title_elements(page)).to_have_count(10)
    assert not get_sent_events(page)


def test_an_arm_that_is_off_shows_nothing_but_its_view_counts(page, client):
    design = {"name": "dark", "arms": {"a": {"off": True}, "b": {"off": True}}, "placements": ["dark"]}
    client.post("/admin/experiments", json=design, headers=ADMIN_HEADERS).raise_for_status()
    wait_until(lambda: "arm" in client.get(f"/popular?placement=dark&visitor_id={'v' * 16}").json())
    page.open_html(CONSENT_SNIPPET + build_widget_html('kind="similar" item="1001" placement="dark" heading="More"'))
    assert_nothing_shown(page, "empty")
    assert [event["type"] for event in get_sent_events(page)] == ["view"]


def test_the_widget_reads_the_ids_that_the_liquid_writes(page):
    product = build_product("12\" pan, <b>Chef's</b> & co", {"S / Red": None})
    expected_id = "12\" pan, <b>Chef's</b> & co - S / Red"
    with page.expect_request("**/similar/*") as similar, page.expect_request("**/recommend?*") as recommend:
        page.open_html(
            SCRIPT_TAG + render_product_page(product) + render_cart_page([(product, product["variants"][0])])
        )
    assert unquote(urlsplit(similar.value.url).path) == f"/similar/{expected_id}"
    assert parse_qs(urlsplit(recommend.value.url).query)["item"] == [expected_id]


def test_on_shopify_a_click_that_navigates_away_is_attributed_revenue(page, client, site):
    product_page = render_product_page(build_product("Sage teapot", {"Default Title": "1001"}))
    page.open_html(SHOPIFY_STUB + SHOPIFY_HEAD + product_page.replace("product-page", "shopify"))
    wait_until(lambda: site.cart == {"__item2vec_visitor": ""})
    with page.expect_response("**/similar/*visitor_id=*") as response:
        page.evaluate("setConsent(true)")
    clicked_item = response.value.json()["items"][1]
    expect(page.get_by_role("link")).to_have_count(10)
    page.get_by_role("link").nth(1).press("Enter")
    page.wait_for_url(f"**/products/{clicked_item['item_id']}")
    wait_until(lambda: get_placement_totals(client, "shopify").get("clicks") == 1 and site.cart["__item2vec_visitor"])

    lines = make_line_item(clicked_item["item_id"], "20.00", 2, discount="4.00"), make_line_item("1300", "7.00")
    order = make_order(*lines, attributes=site.cart)
    post_webhook(client, order).raise_for_status()
    assert get_placement_totals(client, "shopify").items() >= {"orders": 1, "revenue": 36}.items()
    post_webhook(client, order | {"cancelled_at": order["created_at"]}, "orders/updated").raise_for_status()
    assert get_placement_totals(client, "shopify").items() >= {"orders": 0, "revenue": 0}.items()

    page.wait_for_function("window.item2vec?.visitorId")
    page.evaluate("setConsent(false)")
    wait_until(lambda: site.cart == {"__item2vec_visitor": ""})


def test_only_the_demo_has_a_storefront(client):
    assert {client.request(method, "/shop/checkout").status_code for method in ("GET", "POST")} == {404}
