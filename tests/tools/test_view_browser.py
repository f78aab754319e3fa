"""The page of `ane view` in headless Chromium."""

import os
import re
import shutil
from functools import cache

import numpy as np
import pytest

import anetools
from anetools.tools.inspector.content import content
from anetools.tools.inspector.page import page as html_of
from support import stateful
from support.pages import overflowing, residual

playwright = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
expect = playwright.expect

HOSTILE = "</script><!--<script><img src=x onerror=alert(1)> ${name} $script &amp; \"'"

HEIGHTS = {390: 844, 1024: 768, 1280: 720}
PARTS = ("self_attention/query_projection", "self_attention/key_projection", "feed_forward/output_projection")
LONG_NAMES = [f"/model/text_model/encoder/layers.{layer}/{part}/MatMul" for layer in (2, 3, 30) for part in PARTS]

at_each_width = pytest.mark.parametrize("width", HEIGHTS)
# Whether all of an element's text lies within each of the elements that could cut it off.
IS_WHOLE = """elements => elements.map(element => {
  const range = document.createRange();
  range.selectNodeContents(element);
  const text = range.getBoundingClientRect();
  for (let outer = element; outer; outer = outer.parentElement) {
    const box = outer.getBoundingClientRect();
    if (text.left < box.left - 1 || text.right > box.right + 1) return false;
  }
  return text.width > 0;
})"""


@cache
def plain():
    return html_of(content(residual(), "residual"))


@cache
def with_overflows():
    program, inputs = overflowing()
    return html_of(content(program, "large", inputs))


@cache
def with_a_task_that_is_not_understood():
    """Task 2 writes over the result of task 0, and task 3 reads that."""
    net = anetools.Builder()
    x = net.input("x", (1, 4, 8, 8))
    for name in ("first", "second", "third", "fourth"):
        x = net.conv(x, np.ones((4, 4, 1, 1)), name=name)
    net.output("y", x)
    return html_of(content(net.build().set({"tasks[2].ne.mac_cfg.nonlinear_mode": 3}), "faulty"))


@cache
def with_long_names():
    net = anetools.Builder()
    x = net.input("x", (1, 3, 3, 3))
    for name in LONG_NAMES:
        x = net.conv(x, np.full((3, 3, 1, 1), 4000.0), bias=np.ones(3), activation="relu", name=name)
    net.output("y", x)
    return html_of(content(net.build(), "long", {"x": np.full((1, 3, 3, 3), 5.0)}))


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    model = anetools.load(stateful.package(tmp_path_factory.mktemp("view") / "decoder.mlpackage"), function="prefill")
    return html_of(content(model, "decoder")), anetools.cost(model)


@pytest.fixture
def width():
    return 1280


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
        yield browser.new_page(offline=True)
        browser.close()


@pytest.fixture
def visit(tab, tmp_path, width):
    """Opens a page. A test fails if the page logs an error, opens a dialog or asks for anything but itself."""
    file, trouble, requests = tmp_path / "page.html", [], []
    listeners = {
        "pageerror": lambda error: trouble.append(error),
        "console": lambda message: trouble.append(message.text),
        "dialog": lambda dialog: (trouble.append(dialog.message), dialog.dismiss()),
        "request": lambda request: requests.append(request.url),
    }

    def open_page(html=None, link=""):
        file.write_bytes(html or plain())
        tab.goto(file.as_uri() + link)
        return tab

    tab.set_viewport_size({"width": width, "height": HEIGHTS[width]})
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield open_page
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert (trouble, set(requests)) == ([], {file.as_uri()})


def expect_chosen(page, layer):
    expect(page.locator("#detail .head .layer")).to_have_text(layer)
    expect(page.get_by_role("option", selected=True)).to_contain_text(layer)


def find(page, query):
    page.get_by_role("searchbox").fill(query)
    return page.locator(".row .layer")


def is_whole(locator):
    found = locator.evaluate_all(IS_WHOLE)
    return bool(found) and all(found)


def press(locator):
    """A real click, without the frames that Playwright waits for an element to stand still."""
    locator.click(force=True)


def selected_by_triple_click(locator):
    locator.click(click_count=3, force=True)
    return locator.evaluate("() => getSelection().toString()")


@at_each_width
def test_searching(visit):
    page = visit()
    for query, layers in [
        ("CONV", ["stem", "squashed"]),
        ("conv tanh", ["squashed"]),
        ("joined", ["joined"]),
        ("mac_cfg.nonlinear_mode=lut", ["squashed"]),
        ("#1", ["pooled"]),
        ("task 1", ["pooled"]),
        ("op_mode=conv", ["stem", "squashed"]),  # the others leave the NE idle, and conv is its default
        ("op_mode = conv", ["stem", "squashed"]),
        ("mac_cfg", ["stem", "squashed"]),
        ("0xc804", ["stem", "squashed"]),
        ("pe_cfg", ["pooled", "joined"]),
        ("layer 4", []),  # every shape has a 4
        ("(.*", []),
    ]:
        assert find(page, query).all_inner_texts() == layers, query


@at_each_width
def test_a_register_that_is_searched_for_comes_into_sight_with_its_word(visit):
    page = visit()
    page.keyboard.type("/0xc804\n")
    expect(page.locator("tr.found", has_text="op_mode").first).to_be_in_viewport()
    task, chip = residual().descriptors[0], residual().chip
    word = page.locator("tr.register", has_text="mac_cfg").locator(".word code")
    assert f"{task.words[chip.address('ne.mac_cfg.op_mode')]:#010x}" in selected_by_triple_click(word)
    assert is_whole(page.locator("#fields code"))


@at_each_width
def test_knots_can_be_copied(visit):
    page = visit(link="#task=2")
    press(page.locator("summary", has_text="knots"))
    knots = page.locator("details[open] tr:has(td)")
    x, y = np.transpose([line.split() for line in knots.all_inner_texts()]).astype(float)
    assert len(x) > 30 and np.abs(y - np.tanh(x)).max() < 1e-3
    assert float(selected_by_triple_click(knots.last.locator("td").last)) == y[-1]


@at_each_width
def test_overflows_show_their_true_values(visit):
    page = visit(with_overflows(), "#task=0")
    for layer, text in [("hidden", "sums -81000 … 24000"), ("lost", "sums 40000"), ("squared", "up to 1000000")]:
        find(page, layer)
        assert page.locator(".row .range").all_inner_texts() == [text]
        assert is_whole(page.locator(".row :is(b, .range, .chip, .time:not(:empty))"))
    expect(page.locator(".notice.overflow")).to_contain_text("from -81000 to 24000")


@at_each_width
def test_long_names_keep_what_tells_them_apart(visit):
    page = visit(with_long_names(), "#task=0")
    assert is_whole(page.locator(".row :is(b, .chip), .task-row bdi"))
    for layer in (2, 3, 30):
        names = find(page, f"layer {layer}")
        for name, word in zip(names.all_inner_texts(), ("que", "key", "fee"), strict=True):
            assert f".{layer}/" in name and word in name
        assert is_whole(names.locator("bdi"))


@at_each_width
def test_the_datapath_can_be_read_and_a_link_names_its_operand(visit):
    page = visit(link="#task=3")
    expect(page.locator("#reads a")).to_have_text([re.compile("squashed.*source 1"), re.compile("stem.*source 2")])
    page.keyboard.press("ArrowUp")
    assert is_whole(page.locator(".datapath :is(h4, code, b:not(:empty), .faint), .link :is(.name, .remark)"))
    heights = page.locator(".datapath :is(code, li b)").evaluate_all("all => all.map(each => each.offsetHeight)")
    assert max(heights) < 40  # two lines
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth && byId('list').clientHeight > 150")


@at_each_width
def test_a_writer_is_only_a_guess_after_a_task_that_is_not_understood(visit):
    page = visit(with_a_task_that_is_not_understood(), "#task=3")
    expect(page.locator("#reads h4")).to_have_text(["← may read"])
    expect(page.locator("#reads .doubtful a")).to_contain_text("first")
    expect(page.locator("#reads .doubtful p")).to_contain_text("task 2")
    expect(page.locator(".arc.chosen.doubtful")).to_have_count(1)
    visit(with_a_task_that_is_not_understood(), "#task=1")
    expect(page.locator("#reads h4")).to_have_text(["← reads"])


@at_each_width
def test_back_and_the_arrows_work_after_a_search_and_after_a_finding(visit):
    page = visit(with_overflows())
    overview, finding = page.locator("#detail h2"), page.locator("#detail a", has_text="hidden").first
    for jump in (
        lambda: page.keyboard.type("/conv\n"),
        lambda: press(page.get_by_role("button", name=re.compile("^overflow in"))),
        lambda: press(finding),
    ):
        jump()
        expect_chosen(page, "hidden")
        page.keyboard.press("ArrowDown")
        expect_chosen(page, "lost")
        page.go_back()
        expect(overview).to_have_text("large")
        expect(page.get_by_role("searchbox")).to_have_value("")


@at_each_width
def test_a_link_keeps_the_order_and_a_reload_the_theme(visit):
    page = visit(with_overflows())
    press(page.get_by_role("button", name="range"))
    press(page.locator("#detail a", has_text="lost").first)
    press(page.get_by_role("button", name="theme"))
    page.reload()
    page.evaluate("localStorage.clear()")
    expect_chosen(page, "lost")
    expect(page.locator(".task-row .layer")).to_have_text(["squared", "hidden", "lost"])
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 23, 28)")


@at_each_width
def test_a_model_shows_its_function_state_verdicts_and_costs(visit, decoder):
    html, cost = decoder
    page = visit(html)
    expect(page.locator("#facts")).to_contain_text("function prefill")
    assert "host" not in page.locator("body").inner_text()
    slowest = max(cost.tasks, key=lambda task: task.seconds)
    link = page.locator("section", has_text="The slowest tasks").locator(f"a[href='#task={slowest.index}']")
    causes = page.evaluate("CAUSES")
    assert causes.keys() >= {cause for cause, seconds in cost.times.items() if seconds} | slowest.times.keys()
    expect(link).to_contain_text(f"mostly {causes[slowest.bound]}")
    expect(page.locator(".notice.pattern > b")).to_have_text([f"{each.name}:" for each in cost.patterns])
    press(page.get_by_role("link", name="List its tasks").first)
    expect(page.locator("#matches")).to_contain_text(f"{len(cost.patterns[0].tasks)} of")
    for query, notice in [("is:refused", "int32"), ("is:state written", "leaves it"), ("is:eligible", "eligible")]:
        find(page, query)
        page.keyboard.press("Enter")
        expect(page.locator(".notice").first).to_contain_text(notice)


def test_choosing_a_task_shows_its_path_charts_and_fields(visit):
    page = visit()
    page.get_by_role("option").filter(has_text="squashed").click()
    expect_chosen(page, "squashed")
    expect(page.locator(".engine")).to_contain_text("3x3, padding 1x1")
    expect(page.locator("figcaption")).to_have_text(["LUT tanh", "weights 4x4x3x3 float16"])
    expect(
        page.locator("#fields tr", has=page.get_by_text("nonlinear_mode", exact=True)).locator(".value")
    ).to_have_text("lut")
    expect(page.locator("#fields tr.default")).to_have_count(0)
    page.get_by_role("button", name="all defaults").click()
    assert page.locator("#fields tr.default").count() > 50


def test_following_an_arc_and_going_back(visit):
    page = visit(link="#task=3")
    box = page.locator(".arc", has_text="task 0 → task 3").locator(".stroke").bounding_box()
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
    page.evaluate("localStorage.clear()")
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    page.emulate_media(color_scheme="light")


def test_names_stay_text(visit):
    page = visit(html_of(content(residual(HOSTILE + "\u202e"), HOSTILE)), "#task=0")
    expect(page.locator("#detail .head .layer")).to_have_text(HOSTILE + r"\u202e")
    expect(page).to_have_title(f"task 0 · {HOSTILE}")
    expect(page.locator("img")).to_have_count(0)
    expect(page.locator("script")).to_have_count(2)


def test_a_finding_marks_its_field(visit):
    page = visit(with_a_task_that_is_not_understood(), "#task=2")
    expect(page.locator("#detail h2")).to_contain_text("not understood")
    expect(page.locator("#fields tr.error")).to_contain_text("nonlinear_mode")


def test_of_5000_tasks_only_those_in_sight_are_elements(visit):
    shown = content(residual(), "long")
    shown["rows"] = [shown["rows"][1] | {"task": task, "layer": f"layer {task}"} for task in range(5000)]
    shown["arcs"] = [(task - span, task, "l2", 64) for task in range(9, 5000) for span in (1, 9)]
    page = visit(html_of(shown | {"cost": None}), "#task=4321")
    expect_chosen(page, "layer 4321")
    page.get_by_role("listbox").evaluate("list => list.scrollTop = list.scrollHeight")
    expect(page.get_by_role("option").last).to_contain_text("layer 4999")
    assert page.locator("#list *").count() < 1500
