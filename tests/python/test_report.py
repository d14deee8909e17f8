"""The report's page, as a browser shows it."""

import json
import re
import shutil
from itertools import pairwise

import numpy as np
import pytest
from onnx import helper

import small_models
import tensorkiln
from graph_writer import Graph
from small_models import random

HOSTILE_NAMES = [
    "</script><script>window.broken = 1</script>",
    "<img src=x onerror='window.broken = 1'>",
    "<!--<script>",
    "\"'&amp; \\u003c /*DATA*/ ${window.broken = 1}",
    "__proto__",
    "層 \u2028 🔥",
]


@pytest.fixture(scope="module")
def playwright_api():
    return pytest.importorskip("playwright.sync_api")


@pytest.fixture
def expect(playwright_api):
    return playwright_api.expect


@pytest.fixture(scope="module")
def browser(playwright_api):
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("needs Chromium")
    with playwright_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report. No page may have an error, or ask for another file."""
    page = browser.new_page(viewport={"width": 1440, "height": 900})
    path = tmp_path / "report.html"
    faults = []
    page.on("pageerror", faults.append)
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))

    def open_page(report):
        path.write_text(report, "ascii")
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert faults == []


def data_of(report):
    return json.loads(re.search(r'<script id="data" type="application/json">(.*?)</script>', report)[1])


def column(page, title):
    position = page.locator("#layers th").all_text_contents().index(title) + 1
    return page.locator(f"#layers td:nth-child({position})").all_text_contents()


def branching():
    """A product, a softmax and a running sum, whose result is scaled and added to the product's."""
    graph = Graph(x=["batch", 64])
    product = graph("Relu", graph("MatMul", "x", graph.weights(64, 32, fan_in=64), name="dense"), name="relu")
    sums = graph("CumSum", graph("Softmax", product, name="soft"), np.int64(1), name="sums")
    return graph.model(graph("Add", sums, product, name="skip"))


@pytest.fixture(scope="module")
def engine(target):
    return tensorkiln.build(branching(), target=target, shapes={"x": ((1, 64), (4, 64), (16, 64))})


@pytest.fixture(scope="module")
def timed_report(engine):
    return engine.report({"x": random(8, 64)}, title="Branching")


def test_the_roofline_follows_from_the_inputs_and_the_measured_peaks(timed_report):
    data = data_of(timed_report)
    timing, dense = data["timing"], data["layers"][0]
    assert (dense["operations"], dense["bytes"]) == (2 * 8 * 64 * 32, 4 * (8 * 64 + 64 * 32 + 8 * 32))
    computing = dense["operations"] / timing["operationsPerSecond"][dense["arithmetic"]]
    moving = dense["bytes"] / timing["bytesPerSecond"]
    assert dense["roof"]["ms"] == pytest.approx(1000 * max(computing, moving))
    assert dense["roof"]["bound"] == ("compute" if computing > moving else "memory")
    assert timing["ms"] > 0 and all(layer["ms"] > 0 for layer in data["layers"])


def test_the_memory_plan_is_the_engines(engine):
    data = data_of(engine.report(timed=False))
    blocks = [block for block in data["blocks"] if block["tensor"] is not None]
    assert sorted((block["first"], block["last"], block["bytes"]) for block in blocks) == [
        (0, 3, 4 * 32 * 4),
        (1, 2, 4 * 32 * 4),
        (2, 3, 4 * 32 * 4),
    ]
    assert max(block["offset"] + block["bytes"] for block in blocks) == engine.memory_use.activations


def test_the_page_shows_each_layer_in_every_pane(show, expect, engine, timed_report):
    page = show(timed_report)
    assert page.title() == "Branching"
    assert column(page, "Layer") == [layer.name for layer in engine.layers]
    assert column(page, "Kind") == ["matmul", "softmax", "scan", "map"]
    assert all(re.fullmatch(r"[\d.]+ [nµm]?s", text) for text in column(page, "Time"))
    assert all(re.fullmatch(r"[\d.]+%", text) for text in column(page, "Of roof"))
    assert page.locator("#graph [data-layer]").count() == 4
    expect(page.locator("#roofline circle")).to_have_count(1)

    page.click("#graph [data-layer='0']")
    assert page.locator("#details .source").all_text_contents() == ["dense", "relu"]
    assert "float32[8,32] 1 KiB · to #1 #3" in page.inner_text("#details")
    assert page.locator("#memory rect.selected").count() == 1
    page.click("#details button[data-layer='3']")
    assert page.get_attribute("#layers tr.selected", "data-layer") == "3"
    assert page.inner_text("#details .reason") == f"Not fused: {engine.layers[3].unfused_reason}."
    assert "no epilogue" in engine.layers[3].unfused_reason


def test_the_table_sorts_filters_and_follows_the_arrow_keys(show, timed_report):
    page = show(timed_report)
    layers = data_of(timed_report)["layers"]
    page.click("th:has-text('Time')")
    times = [layers[int(number)]["ms"] for number in column(page, "#")]
    assert times == sorted(times, reverse=True)
    page.click("#layers [data-layer]")
    page.keyboard.press("ArrowDown")
    assert page.get_attribute("#layers tr.selected", "data-layer") == column(page, "#")[1]
    page.check("#only-unfused")
    assert column(page, "#") == ["3"]
    page.uncheck("#only-unfused")
    page.fill("#filter", "RELU")
    assert column(page, "#") == ["0"]


def test_names_stay_text(show):
    tensors = [f"{name} tensor" for name in [*HOSTILE_NAMES, "last"]]
    nodes = [
        helper.make_node("CumSum", [source, "axis"], [result], name)
        for name, (source, result) in zip(HOSTILE_NAMES, pairwise(tensors), strict=True)
    ]
    declared = ("float32", [HOSTILE_NAMES[1]])
    model = small_models.make_model(
        nodes, {tensors[0]: declared}, {tensors[-1]: declared}, {"axis": np.array(0)}
    )
    page = show(tensorkiln.build(model, target="cpu").report(timed=False, title=HOSTILE_NAMES[0]))
    assert page.text_content("h1") == HOSTILE_NAMES[0]
    assert column(page, "Layer") == HOSTILE_NAMES
    for number, name in enumerate(HOSTILE_NAMES):
        page.click(f"#graph [data-layer='{number}']")
        assert page.text_content("#details h3") == page.text_content("#details .source") == name
    assert page.evaluate("window.broken") is None
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)


def test_two_thousand_layers_can_all_be_reached(show, expect):
    graph = Graph(x=[4, 8])
    value = first = graph("Softmax", "x")
    for block in range(666):
        left = graph("Softmax", value, axis=0, name=f"block{block}/left")
        right = graph("Softmax", value, axis=1, name=f"block{block}/right")
        value = graph("Softmax", graph("Sum", left, right, first), name=f"block{block}/join")
    engine = tensorkiln.build(graph.model(graph("CumSum", value, np.int64(0), name="the_end")), target="cpu")
    assert len(engine.layers) == 2000
    page = show(engine.report())
    assert page.locator("#graph [data-layer]").count() == 2000
    page.hover("#layers [data-layer='3']")
    page.mouse.wheel(0, 100_000)
    expect(page.locator("#layers [data-layer='1999']")).to_be_in_viewport()
    assert page.locator("#layers tr").count() < 200
    places = page.eval_on_selector_all(
        "#graph g", "nodes => nodes.map(node => node.getAttribute('transform'))"
    )
    corners = sorted(tuple(map(int, re.findall(r"-?\d+", place)))[::-1] for place in places)
    assert all(y < next_y or next_x - x >= 136 for (y, x), (next_y, next_x) in pairwise(corners))

    page.fill("#filter", "the_end")
    page.click("#layers [data-layer]")
    assert page.text_content("#details h3") == "the_end"
    expect(page.locator("#graph g.selected")).to_be_in_viewport()
    page.fill("#filter", "")
    page.click("#details button[data-layer='1998']")
    expect(page.locator("#layers tr.selected")).to_be_in_viewport(ratio=0.9)
    page.check("#zoom-memory")
    assert page.locator("#memory rect.selected").last.bounding_box()["width"] > 10
    page.check("#wide-graph")
    expect(page.locator("#graph g.selected")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollHeight") == 900


def test_an_engine_that_is_not_run_has_a_page_without_times(show):
    page = show(tensorkiln.build(small_models.nonzero(), target="cpu").report(timed=False))
    assert "not run" in page.inner_text("#subtitle")
    assert "Time" not in page.locator("#layers th").all_text_contents()
    assert "read_dims" in column(page, "Kind")


def test_sizes_that_depend_on_data_are_those_of_the_run(show, target):
    engine = tensorkiln.build(small_models.nonzero(), target=target)
    page = show(engine.report({"x": np.array([0, 1, 0, 2, 3], np.float32)}))
    page.locator("#layers [data-layer]").last.click()
    assert "int64[1,3] output y" in page.inner_text("#details")


def test_wrong_inputs_are_named(engine):
    with pytest.raises(tensorkiln.InvalidArgumentError, match="no input 'z'"):
        engine.report({"z": random(8, 64)})
    with pytest.raises(tensorkiln.InvalidArgumentError, match="'x'"):
        engine.report({"x": random(17, 64)})
