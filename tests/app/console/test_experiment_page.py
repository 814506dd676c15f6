"""Conversion windows on the console's experiment page, in a real browser."""

from playwright.sync_api import expect

from item2vec import EventLog
from item2vec.events.core.rows import DAY, get_time_microseconds
from tests.events import backdating
from tests.support.processes import run_service

expect.set_options(timeout=60_000)


def test_closed_and_provisional_metrics_are_separate_and_the_form_sets_the_window(browser, store):
    log = EventLog(store)
    backdating.write_experiment_with_open_windows(log, get_time_microseconds() - 8 * DAY, get_time_microseconds() - DAY)
    with run_service(store) as client, browser.new_page(base_url=str(client.base_url)) as page:
        dialog_messages = []

        def accept_dialog(dialog):
            dialog_messages.append(dialog.message)
            dialog.accept()

        page.on("dialog", accept_dialog)
        page.add_init_script("sessionStorage.setItem('key', 'admin-secret')")
        page.goto("/console#/experiments")
        expect(page.get_by_text("200 of 400 windows are closed")).to_be_visible()
        expect(page.get_by_text("No winner yet")).to_be_visible()
        expect(page.locator(".intervals").first.locator("b", has_text="10.0%")).to_have_count(2)
        expect(page.get_by_role("heading", name="All visitors provisional")).to_be_visible()
        expect(page.get_by_role("table").last).to_contain_text("50.0%")

        backdating.add_purchases(log, [(key, get_time_microseconds() - 2 * DAY, 20) for key in range(2010, 2060)])
        page.get_by_role("button", name="Stop", exact=True).click()
        expect(page.get_by_text("The winner is “b”")).to_be_visible()
        expect(page.get_by_text("open at the stop, and never close")).to_be_visible()
        assert "still open (200)" in dialog_messages[0]

        window_input = page.get_by_label("Window, in hours", exact=True)
        expect(window_input).to_have_value("168")
        page.get_by_label("Name", exact=True).fill("second")
        window_input.fill("0")
        page.get_by_role("button", name="Start experiment").click()
        expect(page.get_by_text("The window must be longer than 0 hours.")).to_be_visible()
        window_input.fill("1.5")
        page.get_by_role("button", name="Start experiment").click()
        expect(page.get_by_text("Purchases count for 1.5 hours")).to_be_visible()
