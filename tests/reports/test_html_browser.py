"""What only a browser can tell: how the page is laid out and used, under its own policy."""

import tomllib
from dataclasses import replace

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.actions.interaction import POINTER_TOUCH
from selenium.webdriver.common.actions.pointer_input import PointerInput
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

import ecp_tools
from ecp_tools.reports.html import write_page
from ecp_tools.reports.monitor import monitor_report
from tests.analysis.fleet import calls, falling, tasks
from tests.reports.browsers import PROGRAMS, started, visit
from tests.reports.test_examples import TRACE_URL, traced
from tests.support import FLEET, ecp, history, write

HOSTILE_NAME = '"><img src=x></svg><script>document.body.remove()</script>' + "W" * 300
PREFIX = "acme-prod-customer-support-"
PHONE = 360, 700
AMOUNTS = {"latency_ms": 900, "tokens_in": 1200, "cost_usd": 0.002}
LAYOUT = """
const all = (selector) => [...document.querySelectorAll(selector)];
all("details").forEach((details) => (details.open = true));
const box = (node) => node.getBoundingClientRect();
const isStray = (label) =>
  box(label).left < box(label.closest(".agent")).left ||
  box(label).right > box(label.closest(".agent")).right;
return {
  overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
  narrowestPlot: Math.min(...all(".plot").map((plot) => box(plot).width)),
  lowestLabel: Math.min(...all("text").map((label) => box(label).height)),
  strayLabels: all("text").filter(isStray).map((label) => label.textContent),
  images: all("img").length,
};
"""


@pytest.fixture(scope="module", params=PROGRAMS)
def browser(request):
    with started(request.param) as running:
        yield running


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    hostile = calls(range(20), HOSTILE_NAME, model="m", **AMOUNTS)
    hostile += calls(range(20, 25), HOSTILE_NAME, failing=0.5, model=HOSTILE_NAME, **AMOUNTS)
    log = write(folder / "log", hostile)
    sixty = [line for n in range(59) for line in history([n % 9] * 12, f"{PREFIX}{n}")]
    sixty += history([2] * 8 + [100] * 4, f"{PREFIX}collapsed")
    runs = tasks(range(30), "research", steps=lambda rng: [{"cost_usd": rng.random()}])
    team = traced(runs, lambda run_id: f"../{run_id}") + falling("search") + falling("writer")
    team += calls(range(30), "helper", action="tool_call", tool="web_search")
    commands = {
        "team": [
            "monitor",
            write(folder / "team", team),
            "--init",
            "--ledger",
            folder / "l",
            TRACE_URL,
        ],
        "drift": ["drift", log],
        "monitor": ["monitor", log, "--init", "--ledger", folder / "ledger"],
        "fleet": ["drift", FLEET],
        "sixty": ["drift", write(folder / "sixty", sixty)],
    }
    for name, command in commands.items():
        ecp(*command, "--format=html", "-o", folder / f"{name}.html")
    return {name: folder / f"{name}.html" for name in commands}


@pytest.fixture(scope="module")
def thousand(tmp_path_factory):
    """A year each of 1,000 agents, of which 200 have fallen. Two are judged, and copied."""
    folder = tmp_path_factory.mktemp("thousand")
    options = {"size": 20, "model": "large", **AMOUNTS}
    records = calls(range(-365, 0), "fine", **options) + calls(
        range(-365, -65), "fallen", **options
    )
    records += calls(range(-65, 0), "fallen", failing=0.5, **options)
    result = ecp_tools.monitor(write(folder / "log", records), ledger=folder / "ledger", init=True)
    agents = (replace(result.agents[n >= 200], agent=f"{PREFIX}{n}") for n in range(1000))
    page = folder / "page.html"
    page.write_text(write_page(monitor_report(replace(result, agents=tuple(agents)))), "utf-8")
    return page


def one(within, selector):
    return within.find_element(By.CSS_SELECTOR, selector)


def shown_names(browser):
    return browser.execute_script(
        "return [...document.querySelectorAll('h3')]"
        ".filter((name) => name.offsetHeight).map((name) => name.textContent)"
    )


def readout(browser):
    lines = one(browser, ".readout dl").text.splitlines()
    return dict(zip(lines[::2], lines[1::2], strict=True))


def is_on_screen(browser, selector):
    return browser.execute_script(
        "const box = document.querySelector(arguments[0]).getBoundingClientRect();"
        "return box.top > -1 && box.left > -1 && box.bottom < innerHeight + 1"
        " && box.right < innerWidth + 1",
        selector,
    )


def chart_of_spending(browser, block):
    """Open the agent that has runs, and scroll that chart to a part of the screen."""
    plot = one(browser, "[aria-label='Spending per day']")
    script = "arguments[0].closest('.agent').open = true; arguments[0].scrollIntoView(arguments[1])"
    browser.execute_script(script, plot, {"block": block})
    return plot


def tap(browser, target, x=0):
    finger = ActionBuilder(browser, mouse=PointerInput(POINTER_TOUCH, "finger"))
    finger.pointer_action.move_to(target, x, 0).pointer_down().pointer_up()
    finger.perform()


def pasted(browser):
    field = browser.execute_script(
        "return document.body.appendChild(document.createElement('textarea'))"
    )
    field.click()
    ActionChains(browser).key_down(Keys.CONTROL).send_keys("v").key_up(Keys.CONTROL).perform()
    return field.get_property("value")


def press(browser, *keys):
    ActionChains(browser).send_keys(*keys).perform()


def tab_to(browser, selector):
    for _ in range(20):
        press(browser, Keys.TAB)
        if browser.switch_to.active_element == one(browser, selector):
            return
    pytest.fail(f"the keyboard does not reach {selector}")


@pytest.mark.parametrize("command", ["drift", "monitor"])
def test_it_fits_a_phone_whatever_the_names(browser, pages, command):
    visit(browser, pages[command], *PHONE)
    seen = browser.execute_script(LAYOUT)
    assert (seen["overflow"], seen["strayLabels"], seen["images"]) == (0, [], 0)
    assert seen["narrowestPlot"] > 230
    assert seen["lowestLabel"] >= 12
    assert shown_names(browser) == [HOSTILE_NAME]


@pytest.mark.parametrize("size", [(1280, 800), PHONE])
def test_of_sixty_agents_the_worst_is_explained_on_the_first_screen(browser, pages, size):
    visit(browser, pages["sixty"], *size)
    explanation, name = one(browser, ".explanation"), one(browser, "h3")
    assert explanation.text.startswith("Delivery fell from 0.98 (1 to 8 March) to 0.00")
    assert explanation.rect["y"] + explanation.rect["height"] < size[1]
    assert name.text == f"{PREFIX}collapsed"
    assert name.get_property("scrollWidth") <= name.get_property("clientWidth")


def test_filtering_and_sorting(browser, pages):
    visit(browser, pages["sixty"])
    at_first = shown_names(browser)
    order, standing = (Select(one(browser, f"[name={name}]")) for name in ("order", "standing"))
    order.select_by_value("name")
    assert shown_names(browser) == [f"{PREFIX}{n}" for n in [*range(59), "collapsed"]]
    order.select_by_value("rank")
    assert shown_names(browser) == at_first
    standing.select_by_value("Failing")
    assert shown_names(browser) == [f"{PREFIX}collapsed"]
    standing.select_by_value("")
    one(browser, "[name=text]").send_keys("ACME -42")
    assert shown_names(browser) == [f"{PREFIX}42"]
    assert one(browser, "output").text == "1 of 60 agents"


def test_the_keyboard_reads_any_point(browser, pages):
    visit(browser, pages["fleet"])
    first = ecp_tools.drift(FLEET).agents[0].history
    tab_to(browser, ".plot")
    assert readout(browser)["When (UTC)"].startswith("2026-03-30")
    press(browser, Keys.HOME, Keys.ARROW_RIGHT)
    point = readout(browser)
    assert point["When (UTC)"].startswith("2026-03-02")
    assert point["Delivery"] == f"{first[1].delivery_score:.2f}"
    assert first[1].id in one(browser, ".readout ol").text
    assert first[1].id in one(browser, ".plot").get_attribute("aria-valuetext")


def test_the_keyboard_opens_an_agent(browser, pages):
    visit(browser, pages["sixty"])
    assert not one(browser, ".plot").is_displayed()
    tab_to(browser, ".agent > summary")
    press(browser, Keys.ENTER)
    assert one(browser, ".plot").is_displayed()


def test_the_mouse_reads_a_point(browser, pages):
    visit(browser, pages["fleet"])
    plot = one(browser, ".plot")
    ActionChains(browser).move_to_element_with_offset(
        plot, 5 - plot.rect["width"] // 2, 0
    ).perform()
    assert readout(browser)["When (UTC)"].startswith("2026-03-01")


def test_a_click_pins_a_point_so_that_the_mouse_can_reach_its_ids(browser, pages):
    visit(browser, pages["team"])
    plot = chart_of_spending(browser, "center")
    ActionChains(browser).move_to_element_with_offset(plot, -100, 0).click().perform()
    pinned = readout(browser)
    ActionChains(browser).move_by_offset(120, 0).move_to_element(
        one(browser, ".readout a")
    ).perform()
    assert readout(browser) == pinned
    link = one(browser, ".readout a")
    assert link.text.startswith("../run-")
    assert link.get_property("href") == f"https://tracing.example.com/trace/..%2F{link.text[3:]}"
    press(browser, Keys.ESCAPE)
    ActionChains(browser).move_to_element(plot).perform()
    assert readout(browser) != pinned


@pytest.mark.parametrize("block", ["start", "end"])
def test_a_finger_reads_a_point_on_the_screen_and_closes_it(browser, pages, block):
    visit(browser, pages["team"], *PHONE)
    plot = chart_of_spending(browser, block)
    tap(browser, plot, 4 - plot.rect["width"] // 2)
    assert readout(browser)["When (UTC)"] == "2026-03-01"
    assert "Dearest runs" in one(browser, ".readout").text
    assert is_on_screen(browser, ".readout")
    tap(browser, one(browser, ".readout button"))
    assert not browser.find_elements(By.CSS_SELECTOR, ".readout")


@pytest.mark.parametrize("size", [(1280, 500), PHONE])
def test_by_keyboard_every_readout_is_on_the_screen(browser, pages, size):
    visit(browser, pages["fleet"], *size)
    tab_to(browser, ".plot")
    for _ in range(8):
        assert is_on_screen(browser, ".readout")
        press(browser, Keys.TAB)


def test_two_copied_events_paste_as_valid_settings(browser, pages):
    visit(browser, pages["team"])
    first, second = (one(browser, f"#agent-{rank}") for rank in (1, 2))
    one(first, ".points summary").send_keys(Keys.TAB)
    press(browser, Keys.ENTER)
    assert one(first, ".settings button").text == "Copied"
    settings = "[tool.other]\nlast = 1" + pasted(browser)
    one(second, "h3").click()
    one(second, "pre").click()
    ActionChains(browser).key_down(Keys.CONTROL).send_keys("c").key_up(Keys.CONTROL).perform()
    settings += pasted(browser)
    events = tomllib.loads(settings)["tool"]["ecp-tools"]["events"]
    assert [each["agent"] for each in events] == [one(e, "h3").text for e in (first, second)]
    assert settings.endswith("\n")


def test_the_filter_looks_at_tools_only_if_no_agent_has_the_name(browser, pages):
    visit(browser, pages["team"])
    one(browser, "[name=text]").send_keys("search")
    assert set(shown_names(browser)) == {"search", "research"}
    one(browser, "[name=text]").send_keys(Keys.HOME, "web_")
    assert shown_names(browser) == ["helper"]


def test_on_a_phone_the_first_screen_has_the_week_and_each_figure_has_a_label(browser, pages):
    visit(browser, pages["team"], *PHONE)
    assert is_on_screen(browser, ".fleet")
    assert is_on_screen(browser, ".agent .week")
    assert one(browser, ".now").text.endswith("delivery now")
    assert one(browser, ".agent .label").value_of_css_property("clip-path") == "none"


@pytest.mark.parametrize("name", PROGRAMS)
def test_without_scripts_the_table_has_the_points_and_no_dead_control_shows(name, pages):
    with started(name, scripts=False) as browser:
        visit(browser, pages["fleet"], *PHONE)
        assert not one(browser, ".controls").is_displayed()
        agent = one(browser, "#agent-2")
        one(agent, "summary").click()
        assert one(agent, ".plot").is_displayed()
        one(agent, ".points summary").send_keys(Keys.ENTER)
        assert one(agent, ".points tbody th").text.startswith("2026-03-01")


def test_a_thousand_agents_with_a_year_each(browser, thousand):
    assert thousand.stat().st_size < 10_000_000
    visit(browser, thousand)
    assert len(shown_names(browser)) == 1000
    assert "it has no charts for" in one(browser, "footer").text
    one(browser, "[name=text]").send_keys("support-99")
    assert len(shown_names(browser)) == 11
    one(browser, "#agent-100 > summary").click()
    press(browser, Keys.TAB)
    assert readout(browser)["When (UTC)"] == "2026-02-28"
