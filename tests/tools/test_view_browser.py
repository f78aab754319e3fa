"""The page of `ane view` in headless Chromium."""

import os
import re
import shutil

import numpy as np
import pytest

from anetools.tools.inspector.content import content
from anetools.tools.inspector.page import page as html_of
from support.pages import residual

playwright = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
expect = playwright.expect

HOSTILE = "</script><!--<script><img src=x onerror=alert(1)> ${name} $script &amp; \"'"


@pytest.fixture(scope="module")
def tab():
    """One for all tests, since starting it is most of their time."""
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        pytest.skip("there is no Chromium on the PATH")
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=path, chromium_sandbox=not is_root, args=["--disable-background-networking"]
        )
        yield browser.new_page(viewport={"width": 1280, "height": 720}, offline=True)
        browser.close()


@pytest.fixture
def visit(tab, tmp_path):
    """Opens some content. A test fails if the page logs an error, opens a dialog or asks for anything but itself."""
    file, trouble, requests = tmp_path / "page.html", [], []
    listeners = {
        "pageerror": lambda error: trouble.append(error),
        "console": lambda message: trouble.append(message.text),
        "dialog": lambda dialog: (trouble.append(dialog.message), dialog.dismiss()),
        "request": lambda request: requests.append(request.url),
    }

    def open_page(shown=None, link=""):
        file.write_bytes(html_of(shown or content(residual(), "residual")))
        tab.goto(file.as_uri() + link)
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield open_page
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert (trouble, set(requests)) == ([], {file.as_uri()})


def expect_chosen(page, layer):
    expect(page.locator("#detail .head .layer")).to_have_text(layer)
    expect(page.get_by_role("option", selected=True)).to_contain_text(layer)


def test_searching(visit):
    page = visit()
    for query, layers in [
        ("CONV", ["stem", "squashed"]),
        ("conv tanh", ["squashed"]),
        ("joined", ["joined"]),
        ("mac_cfg.nonlinear_mode=lut", ["squashed"]),
        ("#1", ["pooled"]),
        ("(.*", []),
    ]:
        page.get_by_role("searchbox").fill(query)
        expect(page.locator(".row .layer")).to_have_text(layers)


def test_choosing_a_task_shows_its_path_charts_and_fields(visit):
    page = visit()
    page.get_by_role("option").filter(has_text="squashed").click()
    expect_chosen(page, "squashed")
    expect(page.locator(".engine")).to_contain_text("3x3, padding 1x1")
    expect(page.locator("figcaption")).to_have_text(["table tanh", "weights 4x4x3x3 float16"])
    expect(page.locator("#fields tr", has_text="nonlinear_mode").locator(".value")).to_have_text("lut")
    expect(page.locator("#fields tr.default")).to_have_count(0)
    page.get_by_role("button", name="all defaults").click()
    assert page.locator("#fields tr.default").count() > 50


def test_following_an_arc_and_going_back(visit):
    page = visit(link="#task=3")
    box = page.locator(".arc", has_text="task 0 → task 3").locator(".line").bounding_box()
    page.mouse.click(box["x"] + 4, box["y"] + box["height"] / 2)
    expect_chosen(page, "stem")
    page.locator("#read-by a", has_text="pool").click()
    expect_chosen(page, "pooled")
    for layer in ("stem", "joined"):
        page.go_back()
        expect_chosen(page, layer)


def test_a_link_opens_a_task_and_a_search(visit):
    page = visit(link="#task=2&find=conv")
    expect_chosen(page, "squashed")
    expect(page.get_by_role("option")).to_have_count(2)
    visit(link="#task=99")
    expect(page.locator("#detail h2")).to_have_text("residual")


def test_the_keyboard_is_enough(visit):
    page = visit()
    page.keyboard.type("/pooled\n")
    expect_chosen(page, "pooled")
    for key, layer in [("ArrowLeft", "stem"), ("ArrowDown", "pooled"), ("ArrowRight", "squashed"), ("j", "joined")]:
        page.keyboard.press(key)
        expect_chosen(page, layer)
    expect(page).to_have_url(re.compile("#task=3$"))
    for key in ("Enter", "Tab", "Tab", "Tab", "Enter"):  # the details, the task's own link, then its two sources
        page.keyboard.press(key)
    expect(page).to_have_url(re.compile("#task=[02]$"))
    expect(page.get_by_role("listbox")).to_be_focused()


def test_light_and_dark(visit):
    page = visit()
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 23, 28)")
    page.keyboard.press("t")
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")


def test_names_stay_text(visit):
    page = visit(content(residual(HOSTILE + "\u202e"), HOSTILE), "#task=0")
    expect_chosen(page, HOSTILE + r"\u202e")
    expect(page).to_have_title(f"task 0 · {HOSTILE}")
    expect(page.locator("img")).to_have_count(0)
    expect(page.locator("script")).to_have_count(2)


def test_overflows_and_faults_lead_to_their_tasks(visit):
    page = visit(content(residual(), "large", {"x": np.full((1, 4, 8, 8), 20000.0)}))
    page.get_by_role("button", name=re.compile("^overflow in")).click()
    page.get_by_role("option").first.click()
    expect_chosen(page, "stem")
    expect(page.locator(".notice.overflow")).to_contain_text("became infinite")

    faulty = content(residual().set({"tasks[0].ne.mac_cfg.nonlinear_mode": 3}), "faulty")
    visit(faulty, "#task=0").reload()
    expect(page.locator("#detail h2")).to_contain_text("not understood")
    expect(page.locator("#fields tr.error")).to_contain_text("nonlinear_mode")


def test_of_5000_tasks_only_those_in_sight_are_elements(visit):
    shown = content(residual(), "long")
    shown["rows"] = [shown["rows"][1] | {"task": task, "layer": f"layer {task}"} for task in range(5000)]
    shown["arcs"] = [(task - span, task, "l2", 64) for task in range(9, 5000) for span in (1, 9)]
    page = visit(shown, "#task=4321")
    expect_chosen(page, "layer 4321")
    page.get_by_role("listbox").evaluate("list => list.scrollTop = list.scrollHeight")
    expect(page.get_by_role("option").last).to_contain_text("layer 4999")
    assert page.locator("#list *").count() < 1500
