"""The console, in a real browser."""

import json
import re
import subprocess

import pandas as pd
import psutil
import pytest
from playwright.sync_api import expect

from item2vec import Store
from tests.app.console.sample_values import IMAGE_DATA_URL, XSS_TITLE
from tests.support.processes import ADMIN_HEADERS, run_service, wait_until
from tests.support.shops import corrupt_file, get_item_ids, republish_version

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def client(console_store):
    with run_service(console_store) as client:
        client.headers.update(ADMIN_HEADERS)
        yield client


@pytest.fixture
def page(browser, client):
    """A page that accepts confirm dialogs. The test fails on a script error, a CSP violation or an external request."""
    page, errors = browser.new_page(base_url=str(client.base_url)), []
    page.set_default_timeout(60_000)
    page.confirm_messages = []

    def accept_dialog(dialog):
        (page.confirm_messages if dialog.type == "confirm" else errors).append(dialog.message)
        dialog.accept()

    def record_csp_violation(message):
        if "Content Security Policy" in message.text:
            errors.append(message.text)

    def record_external_request(request):
        if not request.url.startswith((str(client.base_url), "data:")):
            errors.append(request.url)

    page.on("dialog", accept_dialog)
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", record_csp_violation)
    page.on("request", record_external_request)
    yield page
    page.close()
    for rule in get_rules(client):
        client.delete(f"/admin/rules/{rule['id']}")
    for item in client.get("/admin/items").json()["items"]:
        client.delete(f"/admin/items/{item['item_id']}")
    assert errors == []


def open_page(page, fragment, key="admin-secret"):
    if key:
        page.add_init_script(f"sessionStorage.setItem('key', '{key}')")
    page.goto(f"/console#/{fragment}")


def get_section(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title, exact=True))


def get_button(container, name):
    return container.get_by_role("button", name=name, exact=True)


def get_input(page, label):
    return page.get_by_label(label, exact=True)


def get_field_error(page, label):
    return page.locator(".field", has=get_input(page, label)).locator(".field-error")


def select_product(page, label, title):
    get_input(page, label).fill(title)
    page.locator(".offers").get_by_role("button", name=f"Add {title}").click()


def get_rules(client):
    return client.get("/admin/rules").json()["rules"]


def get_version_row(page, version):
    return get_section(page, "Versions").get_by_role("row").filter(has_text=version)


# Items


def test_keyboard_search_opens_an_item_page_with_a_shareable_url(page, client):
    open_page(page, "", key=None)
    get_input(page, "Search items").press_sequentially("sage teapot")
    expect(page.locator(".items li")).to_have_count(1)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{client.base_url}/console#/item?id=1001")
    page.reload()
    expect(page.locator("img.picture").first).to_have_attribute("src", IMAGE_DATA_URL)
    for title, route in (("Similar", "similar"), ("Bought together", "bought-together")):
        titles = [item["title"] for item in client.get(f"/{route}/1001").json()["items"]]
        expect(get_section(page, title).get_by_role("link")).to_have_text(titles)
        expect(get_section(page, title).locator(".reason")).to_have_count(10)
        expect(get_section(page, title).locator(".split")).to_contain_text(re.compile("from (sales|content)"))


def test_search_shows_the_match_count_and_back_restores_results_and_scroll_position(page):
    open_page(page, "?q=sage")
    expect(page.get_by_text("20 of 42 matches")).to_be_visible()
    get_button(page, "Show more").click()
    page.locator(".items a").nth(39).scroll_into_view_if_needed()
    scroll_position = page.evaluate("scrollY")
    page.locator(".items a").nth(39).click()
    expect(get_section(page, "Similar")).to_be_visible()
    page.go_back()
    expect(page.locator(".items li")).to_have_count(40)
    assert scroll_position > 0
    wait_until(lambda: page.evaluate("scrollY") == scroll_position)


def test_explanations_show_the_actual_order_counts(page, client, shop):
    orders = pd.read_csv(shop / "orders.csv", dtype=str).groupby("sku").order_id.agg(set)
    top_item_id = get_item_ids(client.get("/bought-together/1001").json())[0]
    open_page(page, "item?id=1001")
    first = get_section(page, "Bought together").locator("li").first
    expect(first).to_contain_text(f"In {len(orders['1001'] & orders[top_item_id])} of its {len(orders['1001'])} orders")
    expect(first.locator(".score")).to_contain_text("chance")


def test_markup_in_a_title_is_rendered_as_text(page):
    assert "script-src 'self';" in page.goto("/console#/item?id=1002").headers["content-security-policy"]
    expect(page.get_by_role("heading", level=1)).to_have_text(XSS_TITLE)
    expect(page.locator("main script, .heading img")).to_have_count(0)


@pytest.mark.parametrize(("item", "expected_message"), [("1003", "sold out"), ("1010", "A rule blocks it")])
def test_an_ineligible_product_shows_the_reason_and_no_hide_button(page, client, item, expected_message):
    client.post("/admin/rules", json={"action": "block", "items": ["1010"]})
    open_page(page, f"item?id={item}")
    expect(page.locator("main").get_by_role("alert")).to_contain_text(expected_message)
    expect(page.get_by_role("button", name=re.compile("hid", re.I))).to_have_count(0)


# Actions


def test_a_double_click_hides_once_and_keeps_the_focus(page, client):
    open_page(page, "item?id=1010")
    get_button(page, "Hide").click()
    expect(get_button(page, "Stop hiding")).to_be_focused()
    page.mouse.down(click_count=2)  # the second click of a double click, after the button has changed
    page.mouse.up(click_count=2)
    expect(page.get_by_text("hidden by hand")).to_be_visible()
    assert not client.get("/items/1010").json()["available"]
    page.keyboard.press("Enter")
    expect(get_button(page, "Hide")).to_be_focused()
    assert client.get("/items/1010").json()["available"]


def test_a_double_click_deletes_one_rule_and_undo_restores_its_position(page, client):
    for item in ("1010", "1011", "1012"):
        client.post("/admin/rules", json={"action": "pin", "items": [item], "end": "2020-01-01"})
    before = get_rules(client)
    open_page(page, "rules")
    expect(page.get_by_text("ended", exact=True)).to_have_count(3)
    page.get_by_role("button", name="Delete").first.dblclick(delay=150)
    expect(page.get_by_role("status")).to_contain_text("deleted")
    assert get_rules(client) == before[1:]
    assert page.evaluate("document.activeElement.closest('section').innerText").startswith("Saved rules")
    get_button(page, "Undo").click()
    expect(page.get_by_role("button", name="Delete")).to_have_count(3)
    assert get_rules(client) == before


def test_a_request_timeout_shows_an_error_and_can_be_retried(page):
    open_page(page, "cart", key=None)
    expect(get_section(page, "Recommended").locator("li")).to_have_count(10)
    page.route("**/console/lists/*", lambda route: None)
    page.evaluate(
        "window.originalTimeout = AbortSignal.timeout; "
        "AbortSignal.timeout = () => originalTimeout.call(AbortSignal, 50); 0"
    )
    get_input(page, "Diversity").fill("0.5")
    expect(page.get_by_role("alert")).to_contain_text("did not answer within")
    page.unroute_all(behavior="ignoreErrors")
    page.evaluate("AbortSignal.timeout = originalTimeout; 0")
    get_button(page, "Try again").click()
    expect(get_section(page, "Recommended").locator("li")).to_have_count(10)


# Keys


def test_an_invalid_key_shows_a_field_error_and_is_not_stored(page):
    open_page(page, "rules", key=None)
    for key, expected_message in (
        ("“admin-secret”", "curly quotes"),
        ("wrong", "does not know"),
        ("monitor-secret", "admin key"),
    ):
        get_input(page, "Key").fill(key)
        page.keyboard.press("Enter")
        expect(get_field_error(page, "Key")).to_contain_text(re.compile(f"Wrong key.*{expected_message}"))
    page.get_by_role("link", name="Items").click()
    expect(page.locator(".items li")).to_have_count(20)


def test_the_monitor_key_sees_no_admin_actions(page, client, console_store):
    republish_version(console_store)
    page.goto("/console#key=monitor-secret")
    expect(page).to_have_url(f"{client.base_url}/console#/")
    page.get_by_role("link", name="Model").click()
    expect(get_section(page, "Versions").get_by_text("earlier").first).to_be_visible()
    expect(page.locator("main").get_by_role("button")).to_have_count(0)
    page.goto("/console#/item?id=1001")
    expect(page.locator("main").get_by_role("button")).to_have_text(["Try in a cart"])


# Rules


def test_a_rule_is_built_previewed_and_saved_once(page, client):
    open_page(page, "rules")
    get_input(page, "Action").select_option("boost")
    get_input(page, "Factor").fill("1.25")
    get_button(page, "Add a condition").click()
    get_input(page, "Value").fill("gard")
    get_button(page, "Garden").click()
    get_input(page, "Similar").check()
    select_product(page, "Only beside", "Sage teapot")
    get_button(page, "Only beside products where…").click()
    get_input(page, "Attribute").last.select_option("price")
    get_input(page, "Test").last.select_option(">=")
    get_input(page, "Value").last.fill("5")
    expect(get_section(page, "Preview")).to_contain_text("Matches 40 of 336 products, beside 1 product")
    assert get_rules(client) == []
    get_button(page, "Add rule").evaluate("(button) => { button.focus(); button.click(); button.click(); }")
    expect(get_section(page, "Saved rules")).to_contain_text("Boost ×1.25 products whose category is Garden")
    expect(get_button(page, "Add rule")).to_be_focused()
    rule_fields = [
        [rule[name] for name in ("factor", "where", "lists", "for_items", "for_where")] for rule in get_rules(client)
    ]
    assert rule_fields == [[1.25, ["category=Garden"], ["similar"], ["1001"], ["price>=5"]]]


def test_the_preview_matches_the_list_served_after_saving(page, client):
    open_page(page, "rules")
    get_input(page, "Products").fill("navy flask")
    page.keyboard.press("Enter")
    get_input(page, "List to show").select_option("popular")
    before, after = (get_section(page, "Preview").locator("ol").nth(n).locator("li") for n in (0, 1))
    expect(before).to_have_text([item["title"] for item in client.get("/popular").json()["items"]])
    expect(after.first).to_have_text("Navy flask")
    previewed_titles = after.all_inner_texts()
    get_button(page, "Add rule").click()
    expect(page.get_by_text("Pin at 1")).to_be_visible()
    assert [item["title"] for item in client.get("/popular").json()["items"]] == previewed_titles


def test_validation_errors_appear_at_their_fields_and_nothing_is_saved(page, client):
    def assert_rejected(label, expected_message):
        get_button(page, "Add rule").click()
        expect(get_field_error(page, label)).to_contain_text(expected_message)
        expect(get_input(page, label)).to_be_focused()

    open_page(page, "rules")
    assert_rejected("Products", "Pick a product, or add a condition")
    get_input(page, "Position").fill("0")
    assert_rejected("Position", "from 1 to 100")
    get_input(page, "Action").select_option("block")
    get_button(page, "Add a condition").click()
    get_input(page, "Test").select_option("!=")
    get_input(page, "Value").fill("Gadren")
    assert_rejected("Value", "No product has the category “Gadren”. Did you mean “Garden”?")
    get_input(page, "Value").fill("Garden")
    get_input(page, "Until").fill("2020-01-01")
    assert_rejected("Until", "has passed")
    assert get_rules(client) == []
    get_input(page, "Until").fill("")
    get_button(page, "Add rule").click()
    wait_until(lambda: page.title() and get_rules(client))
    assert page.confirm_messages == ["This blocks 296 of your 336 products. Add it?"]


@pytest.mark.parametrize(
    ("end_time", "expected_hours", "expected_text"),
    [("", 24, "until the end of 8 Jan 2090"), ("18:00", 18, "until 8 Jan 2090, 18:00")],
)
def test_a_rule_includes_its_last_day_unless_it_has_an_end_time(page, client, end_time, expected_hours, expected_text):
    open_page(page, "rules")
    get_button(page, "Add a condition").click()
    get_input(page, "Value").fill("Garden")
    get_input(page, "From").fill("2090-01-08")
    get_input(page, "Until").fill("2090-01-08")
    get_input(page, "Until time").fill(end_time)
    get_button(page, "Add rule").click()
    expect(get_section(page, "Saved rules")).to_contain_text(expected_text)
    [rule] = get_rules(client)
    assert pd.Timestamp(rule["end"]) - pd.Timestamp(rule["start"]) == pd.Timedelta(hours=expected_hours)


# The cart and the map


def test_the_cart_persists_across_navigation_and_remove_deletes_the_clicked_item(page):
    open_page(page, "cart?item=1006-L&item=1001&item=zzz", key=None)
    cart = get_section(page, "In the cart").locator(".items li")
    expect(cart.last).to_contain_text("unknown id")
    cart.first.get_by_role("button").dblclick(delay=150)
    expect(cart).to_contain_text(["Sage teapot", "zzz"])
    page.goto("/console#/item?id=1010")
    get_button(page, "Try in a cart").click()
    expect(cart).to_have_count(3)
    page.get_by_role("link", name="Trending").click()
    page.get_by_role("link", name="Cart").click()
    expect(cart).to_contain_text(["Sage teapot", "zzz", "Navy teacup"])


def test_a_click_registers_when_the_list_updates_during_the_press(page):
    open_page(page, "cart?item=1001", key=None)
    get_section(page, "Recommended").get_by_role("button").first.hover()
    with page.expect_response("**/console/lists/recommend"):
        get_input(page, "Filters").fill("price<=20")
        page.mouse.down()
    page.wait_for_timeout(300)  # hold the button down while the list is re-rendered
    page.mouse.up()
    expect(get_section(page, "In the cart").locator(".items li")).to_have_count(2)


def test_the_cart_shows_field_errors_and_its_curl_command_returns_the_displayed_list(page):
    open_page(page, "cart")
    select_product(page, "Add an item", "Sage teapot")
    get_input(page, "Customer id").fill("nobody")
    expect(get_field_error(page, "Customer id")).to_contain_text("does not know this customer")
    get_input(page, "Customer id").fill("")
    get_input(page, "Filters").fill("price<cheap")
    expect(get_field_error(page, "Filters")).to_have_text("Price must be compared with a number.")
    get_input(page, "Filters").fill("price<=20; brand!=O'Neil $(false)")
    get_input(page, "Diversity").fill("0.5")
    expect(page.locator("pre")).to_contain_text('"diversity":0.5')
    curl = subprocess.run(page.locator("pre").inner_text(), shell=True, capture_output=True, check=True)
    items = json.loads(curl.stdout)["items"]
    assert all(item["price"] <= 20 for item in items)
    expect(get_section(page, "Recommended").get_by_role("link")).to_have_text([item["title"] for item in items])


def test_the_map_shows_labels_at_every_zoom_and_restores_and_resets_its_view(page):
    open_page(page, "map", key=None)
    expect(page.locator(".legend li")).to_have_count(8)
    expect(page).to_have_url(re.compile("zoom"))
    initial_url = page.url
    for _ in range(4):
        page.get_by_role("application").press("+")
        expect(page.locator(".map-label span").first).to_be_in_viewport()
    page.get_by_role("application").press("Enter")
    expect(page.locator(".leaflet-popup-content a")).to_be_focused()
    zoom = page.url.rpartition("&")[2]
    assert zoom not in initial_url
    page.keyboard.press("Enter")
    expect(get_section(page, "Similar").get_by_role("link")).to_have_count(10)
    page.go_back()
    expect(page.locator(".map-label").first).to_be_attached()
    assert page.url.endswith(zoom)
    get_button(page, "Reset view").click()
    expect(page).to_have_url(initial_url)


# The model


def test_the_model_page_updates_after_a_rollback_a_hold_and_a_release(page, console_store):
    store = Store(console_store)
    first, second = republish_version(console_store), republish_version(console_store)
    open_page(page, "model")
    expect(get_version_row(page, second).get_by_text("live", exact=True)).to_be_visible()
    store.rollback(hold=True)
    expect(get_version_row(page, first)).to_contain_text("live held")
    third = republish_version(console_store, reverse=True)
    expect(page.locator("#notices")).to_contain_text(f"{third} is waiting")
    get_button(page, "Release the hold").click()
    expect(get_version_row(page, third).get_by_text("live", exact=True)).to_be_visible()
    assert third in page.confirm_messages[0]
    expect(get_input(page, "From")).to_have_value(first)
    expect(get_section(page, "What changed").get_by_role("link").first).to_have_text(re.compile("[a-z] "))
    get_button(get_version_row(page, first), "Roll back").click()
    expect(get_input(page, "From")).to_have_value(third)
    assert store.get_live_name() == first


def test_a_corrupt_version_is_not_shown_as_live_and_a_rejected_training_shows_a_notice(page, client, console_store):
    store, served_version = Store(console_store), republish_version(console_store)
    wait_until(lambda: client.get("/health/ready").json()["model_version"] == served_version)
    server = psutil.Process(client.process.pid)
    server.suspend()
    corrupt_version = republish_version(console_store)
    corrupt_file(console_store / "versions" / corrupt_version / "unit.npy")
    server.resume()
    store.record_training_outcome("refused", "It has half the orders.")
    try:
        open_page(page, "model")
        expect(get_version_row(page, corrupt_version)).to_contain_text("cannot be served")
        expect(get_version_row(page, served_version).get_by_text("live", exact=True)).to_be_visible()
        expect(page.locator("#notices")).to_contain_text(re.compile("training was refused.*half the orders"))
    finally:
        store.rollback()
        store.record_training_outcome("published")


def test_a_restart_gives_no_negative_rate_and_stale_orders_show_a_notice(page, client):
    status = client.get("/model/status").json() | {"newest_event": 1323435000}
    status["traffic"] |= {"requests": 500, "lists": 500}
    page.route("**/model/status", lambda route: route.fulfill(json=status))
    open_page(page, "model")
    expect(page.locator("#notices")).to_contain_text("9 Dec 2011")
    expect(get_section(page, "Quality by how often products sold")).to_contain_text("Sold 50+ times")
    metric_values = get_section(page, "Live traffic").locator("dd")
    expect(metric_values.nth(1)).to_have_text("500")
    status["traffic"] |= {"since": status["traffic"]["since"] + 1, "lists": 7}
    expect(metric_values.nth(1)).to_have_text("7")
    assert metric_values.first.inner_text() in ("…", "0.0")


# Results and experiments


def test_an_experiment_is_started_and_stopped_and_its_revenue_is_attributed(page, client):
    open_page(page, "experiments")
    get_input(page, "Name").fill("example")
    get_input(page, "Arm").last.fill("a")
    get_button(page, "Start experiment").click()
    expect(get_field_error(page, "Arm").last).to_have_text("Another arm has this name.")
    get_input(page, "Arm").last.fill("b")
    get_button(page, "Start experiment").click()
    expect(page.get_by_text("No winner yet")).to_be_visible()

    events = []
    for number in range(80):
        shopper = {"visitor_id": f"visitor-{number:016}"}
        home_list = client.get("/popular", params=shopper | {"placement": "home"}).json()
        if home_list["arm"] == "b":
            cart_list = client.get("/popular", params=shopper | {"placement": "cart"}).json()
            for item_id, list_id in (("1001", home_list["list_id"]), ("1002", cart_list["list_id"])):
                events.append(shopper | {"type": "click", "item_id": item_id, "list_id": list_id})
                events.append(shopper | {"type": "purchase", "item_id": item_id, "value": 10, "order_id": str(number)})
    client.post("/events", json={"events": events}).raise_for_status()
    get_button(page, "Stop").click()
    expect(page.get_by_text("0 of 80 windows are closed")).to_be_visible()
    expect(page.get_by_role("row").filter(has_text="As served now")).to_contain_text("100.0%")

    page.get_by_role("link", name="Results").click()
    order_count = len(events) // 4  # each order has a click and a purchase in each of two placements
    expect(page.locator("dt:text-is('Orders') + dd")).to_have_text(str(order_count))
    expect(get_section(page, "By placement").get_by_role("row").last).to_contain_text(f"{10 * order_count:.2f}")
    expect(get_section(page, "By day").locator(".marks > div")).to_have_count(30)


# Every page


def test_every_page_fits_a_mobile_viewport(page, console_store):
    republish_version(console_store)
    page.set_viewport_size({"width": 360, "height": 700})
    open_page(page, "")
    for fragment in ("item?id=1002", "trending", "map", "rules", "results", "experiments", "model", "cart?item=1001"):
        page.goto(f"/console#/{fragment}")
        page.reload()
        expect(page.get_by_role("heading", level=1)).to_be_visible()
        expect(page.get_by_text("Loading…")).to_have_count(0)
        expect(page.locator(".state.error")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, fragment
    assert get_section(page, "Recommended").bounding_box()["y"] < get_section(page, "Request").bounding_box()["y"]


def test_swagger_ui_works_offline_and_its_example_request_succeeds(page):
    page.goto("/docs")
    route = page.locator(".opblock-post", has=page.locator('[data-path="/recommend"]'))
    route.locator(".opblock-summary-control").click()
    route.get_by_role("button", name="Execute").click()
    expect(route.locator(".live-responses-table td.response-col_status").last).to_have_text("200")
