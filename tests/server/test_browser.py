"""Whole jobs, done in Chromium as a user would do them."""

import os
import re
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect, sync_playwright

from serving import Server
from support import ROOT, shouting_cases, unavailable
from tallymark import Dataset, audit_judge, connect, disconnect, evaluate, gate

STORE = ".tallymark/local.db"
QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture
def page():
    program = os.environ.get("TALLYMARK_TEST_CHROMIUM") or shutil.which("chromium")
    if not program:
        unavailable("needs chromium on the PATH, or in TALLYMARK_TEST_CHROMIUM")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        page, faults = browser.new_page(viewport={"width": 1280, "height": 800}), []
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "401" in line.text or faults.append(line.text))
        page.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or faults.append(r.url))
        yield page
        browser.close()
    assert faults == []


@pytest.fixture
def tour(page, provider):
    subprocess.run([sys.executable, ROOT / "examples/tour/fill.py"], check=True)
    with Server("ui", STORE) as ui:
        page.goto(ui.url)
        yield ui


def press(page, key):
    """Press a key that leads to another page."""
    with page.expect_navigation():
        page.keyboard.press(key)


def test_finding_a_failure_by_keyboard(page, tour):
    page.keyboard.press("j")
    press(page, "Enter")
    expect(page.locator("h1")).to_contain_text("shorter-prompt")
    expect(page.locator(".cases .pill").first).to_have_text("failed")
    page.keyboard.press("/")
    page.keyboard.type("keep the saddle")
    press(page, "Enter")
    page.keyboard.press("j")
    press(page, "Enter")
    expect(page.locator("mark.wrong").first).to_have_text("Keep")
    expect(page.locator(".claims")).to_contain_text("The context says otherwise")
    expect(page.locator(".path")).to_contain_text("issue_refund")
    first = page.url
    press(page, "j")
    assert page.url != first
    press(page, "u")
    expect(page.get_by_label("Search the cases")).to_have_value("keep the saddle")


def test_comparing_two_runs(page, tour):
    for name in ("main", "shorter-prompt"):
        page.get_by_label(f"Compare {name}").check()
    press(page, "c")
    expect(page.locator(".ruling h2")).to_have_text("Worse")
    tops = [row.bounding_box()["y"] for row in page.locator(".cases tbody tr").all()]
    assert sum(top < 800 for top in tops) >= 5
    page.locator(".cases tbody tr").first.click()
    expect(page.get_by_text("In the baseline")).to_be_visible()


def test_labelling_and_reading_the_audit(page, tour):
    page.get_by_role("link", name="first-draft", exact=True).click()
    page.get_by_role("link", name="helpful", exact=True).click()
    page.wait_for_url(re.compile("scorer=helpful"))
    press(page, "l")
    press(page, "f")
    press(page, "k")
    for _ in range(12):
        expected, output = page.locator(".pair .text").all_inner_texts()
        press(page, "p" if expected == output else "f")
    press(page, "a")
    audit = audit_judge("first-draft", "helpful")
    assert (audit.n, audit.false_fail.count) == (12, 0)
    expect(page.locator(".tiles")).to_contain_text(f"{audit.agreement.count} of 12 labels")
    expect(page.get_by_text("false pass", exact=True)).to_have_count(audit.false_pass.count)


def test_replaying_a_trace_and_saving_it(page, tour, provider):
    provider.says("I could not refund you.")
    page.get_by_role("link", name="Traces").click()
    page.get_by_role("link", name="Failed").click()
    page.get_by_role("link", name="order 4143").click()
    expect(page.locator("#span")).to_contain_text("the payment service is down")
    page.get_by_label("System prompt").fill("If a tool fails, say so.")
    page.get_by_label("Model").fill("openai:gpt-6-luna")
    page.get_by_role("button", name="Replay from step 4").click()
    expect(page.get_by_text("The rerun diverges at step 5.")).to_be_visible()
    assert "If a tool fails" in provider.seen[0].prompt
    page.get_by_label("Expected answer").fill("could not refund")
    page.get_by_role("button", name="Save as regression test").click()
    expect(page.get_by_role("status")).to_contain_text("was added")
    suite = Dataset.load("datasets/regressions.jsonl")
    assert suite[0]["modifications"]["prompt"] == "If a tool fails, say so."
    assert not gate(evaluate(lambda _: "It is on its way.", suite, "contains"), "contains=1")


def test_signing_in_publishing_and_seeing_the_trend(page, db):
    with Server("serve", db) as server:
        key = server.new_key("shop")
        page.goto(server.url)
        page.get_by_label("Your project's key").fill(key)
        press(page, "Enter")
        expect(page.get_by_text("No runs yet")).to_be_visible()
        connect(key, server.url)
        for passes in (5, 12, 18):
            cases = Dataset([{"input": n, "expected": True} for n in range(20)])
            evaluate(passes.__gt__, cases).publish(f"v{passes}")
        disconnect()
        page.reload()
        heights = [point.bounding_box()["y"] for point in page.locator(".trend circle").all()]
        assert heights[0] > heights[1] > heights[2]
        page.locator(".trend circle").last.click()
        expect(page.locator("h1")).to_contain_text("v18")


def test_a_page_follows_its_run(page):
    release = threading.Event()
    with Server("ui", STORE) as ui, ThreadPoolExecutor() as pool:
        pool.submit(evaluate, lambda _: release.wait(60), shouting_cases(3), run_name="slow")
        page.goto(ui.url)
        page.get_by_role("link", name="slow").click()
        expect(page.get_by_role("status")).to_contain_text("0 of 3")
        release.set()
        expect(page.locator(".cases tbody tr")).to_have_count(3)
        expect(page.get_by_role("status")).to_have_count(0)


def test_every_kind_of_page_fits_a_narrow_window_in_the_dark(page, tour):
    page.set_viewport_size({"width": 380, "height": 700})
    page.get_by_label("Switch between light and dark").click()
    waiting, kinds = [tour.url + "/"], set()
    while waiting:
        kind = re.sub(r"[0-9a-f]{12,}|\d+|\?.*", "", url := waiting.pop())
        if kind not in kinds and "download" not in kind:
            kinds.add(kind)
            page.goto(url)
            assert page.evaluate("document.documentElement.scrollWidth") <= 380, url
            expect(page.locator("body")).to_have_css("background-color", "rgb(15, 18, 23)")
            waiting += page.locator("a[href^='/']:not(svg a)").evaluate_all(
                "a => a.map(a => a.href)"
            )
    assert len(kinds) >= 15
