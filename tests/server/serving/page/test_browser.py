"""The page, as Chromium shows it."""

import pytest
from PIL import Image
from selenium.webdriver import ActionChains, Keys

from edgepacb import Agent
from tests.browser import chromium
from tests.live import rows, serving
from tests.processes import Process, eventually
from tests.visits import START, get, play, site, visitor

HOSTILE = '<img src=x onerror="window.hacked=1">&#/?' + "w" * 80


@pytest.fixture(scope="module")
def _chromium():
    with chromium() as browser:
        yield browser


@pytest.fixture
def browser(_chromium):
    _chromium.get_log("browser")
    yield _chromium
    _chromium.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    _chromium.get("about:blank")


def texts(browser, selector):
    return browser.execute_script(
        "return [...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility()).map(e => e.innerText)",
        selector,
    )


def shows(browser, words, selector="body"):
    return eventually(lambda: any(words in text for text in texts(browser, selector)), 30)


def pictures(browser, selector):
    return browser.execute_script(
        "return [...document.querySelectorAll(arguments[0])].filter(e => e.naturalWidth).length", selector
    )


def press(browser, *keys):
    ActionChains(browser).send_keys(*keys).perform()


def tab_to(browser, words):
    for _ in range(40):
        press(browser, Keys.TAB)
        if (focused := browser.switch_to.active_element).tag_name in ("a", "button") and words in focused.text:
            return press(browser, Keys.ENTER)
    raise AssertionError(f"the keyboard does not reach {words}")


def test_it_says_what_to_do_when_empty_fills_by_itself_and_notices_a_server_that_is_gone(browser, tmp_path):
    with serving(*site(tmp_path)) as live:
        browser.get(live.page)
        assert shows(browser, f"edgepacb agent SOURCE --server {live.url}") and shows(browser, "Nothing has happened")
        with Agent(live.url, feed="gate") as agent:
            play(agent, "11.....c")
            rows(live.results, "INSERT INTO gaps (feed, started_at, ended_at, reason) VALUES ('gate', 5, 305, 'fog')")
            assert shows(browser, "car · gate") and shows(browser, "Up since") and shows(browser, "billed this month")
            assert eventually(lambda: pictures(browser, "#feeds img, #timeline img") == 3)
        assert texts(browser, ".day")[0] == "Wednesday, November 15, 2023"  # in Tokyo; in UTC it is the 14th
        assert texts(browser, ".when")[1].startswith("7:13:20")
        assert shows(browser, "gate was blind for 5 min", ".gap")
        loaded = browser.execute_script("return performance.getEntriesByType('resource').map(each => each.name)")
        assert ({url.startswith(live.page) for url in loaded}, browser.get_log("browser")) == ({True}, [])
    assert shows(browser, "The server does not answer")
    assert "car · gate" in texts(browser, "#timeline")[0]


def test_hostile_names_stay_text_and_fit_a_phone_and_the_keyboard_reaches_everything(browser, tmp_path):
    phone = {"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    with serving(*site(tmp_path, ("<script>hacked=1</script>", "car"))) as live, Agent(live.url, feed=HOSTILE) as agent:
        play(agent, "1.....")
        browser.get(live.page)
        assert shows(browser, HOSTILE, "#feeds h2") and shows(browser, "<script>hacked=1</script>", "#timeline")
        assert eventually(lambda: pictures(browser, "#feeds img"))
        tab_to(browser, HOSTILE)
        assert shows(browser, f"{HOSTILE}, under the model detector", "#feed-title")
        tab_to(browser, "hacked=1</script> ·")
        tab_to(browser, "What would the original cost?")
        assert shows(browser, "--keep", "#clip")
        press(browser, Keys.ESCAPE)
        assert browser.execute_script("return [window.hacked, document.documentElement.scrollWidth]") == [None, 360]
        assert (texts(browser, "dialog"), browser.get_log("browser")) == ([], [])


def test_the_timeline_is_filtered_and_goes_back_a_page_at_a_time(browser, tmp_path):
    with serving(*site(tmp_path)) as live, Agent(live.url, feed="gate") as gate, Agent(live.url, feed="shed") as shed:
        play(gate, "1....." * 50)
        play(shed, "c", START + 3600)
        browser.get(live.page)
        eventually(lambda: len(texts(browser, "#timeline strong")) == 48)
        browser.find_element("id", "older").click()
        eventually(lambda: len(texts(browser, "#timeline strong")) == 51 and not texts(browser, "#older"))
        for field, value in (("feed", "shed"), ("class", "car"), ("since", "2023-11-15T08:00")):
            browser.execute_script(
                "const form = document.forms[0]; form.reset(); form[arguments[0]].value = arguments[1];"
                "document.querySelector('#timeline').replaceChildren(); form.dispatchEvent(new Event('input'))",
                field,
                value,
            )
            eventually(lambda: texts(browser, "#timeline strong") == ["car · shed"], 30)
        browser.find_element("name", "class").send_keys("dragon")
        assert shows(browser, "No event matches these filters")


def test_the_button_shows_the_cost_first_and_then_brings_the_original(browser, tmp_path):
    (folder := tmp_path / "camera").mkdir()
    Image.fromarray(visitor(95)).save(folder / "0.png")
    keep = ("--watch", "--keep", "person", "--keep-dir", tmp_path / "kept", "--spool", "off")
    with serving(*site(tmp_path)) as live, Process("agent", folder, "--server", live.url, *keep):
        (kept,) = eventually(lambda: list(tmp_path.glob("kept/*.png")))
        browser.get(live.page)
        assert shows(browser, "person · ")
        tab_to(browser, "person · ")
        tab_to(browser, "What would the original cost?")
        clip = "/" + browser.find_element("id", "save").get_dom_attribute("href")
        assert shows(browser, "The original takes", "#clip") and get(live, clip).status == 404
        press(browser, Keys.ENTER)
        assert shows(browser, "The original is on the server", "#clip") and texts(browser, "#save")
        assert get(live, clip).data == kept.read_bytes()


def test_without_its_token_it_shows_nothing_and_says_why(browser, tmp_path, beyond_loopback):
    with serving(*site(tmp_path)) as live, Agent(live.url, feed="gate") as agent:
        play(agent, "1")
        browser.get(bare := f"http://{live.metrics}/")
        assert shows(browser, "needs its token") and "gate" not in browser.page_source
        browser.get(live.page)
        assert shows(browser, "person · gate") and eventually(lambda: pictures(browser, "#timeline img"))
        assert browser.current_url == bare
