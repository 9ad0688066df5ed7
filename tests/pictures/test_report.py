"""The HTML report, read as a file and used in a browser."""

import json
import os
import re
import shutil
import subprocess

import matplotlib
import numpy as np
import pandas as pd
import pytest

import bayes_ladder as bl
from bayes_ladder.models import sleepstudy
from bayes_ladder.pictures import page

HOSTILE = [
    "</script><script>document.title='run'</script>",
    '"><img src=x onerror="document.title=\'run\'">',
    "{{ 7 * 7 }} &amp; <!--",
    r"$\notmath$",
    "東京",
    "nan",
    "010",
    "long" * 60,
]
RESPONSE = "<b>net ($)"
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "chrome"))), None)


@pytest.fixture(scope="module")
def ladder():
    rng = np.random.default_rng(0)
    labels, sizes = HOSTILE + [f"shop {n}" for n in range(52)], np.arange(60) * 7 % 60 + 1
    means = np.append(60 + np.arange(8) * 3, rng.normal(0, 30, 52))
    table = {"<i>g": np.repeat(labels, sizes), RESPONSE: rng.normal(means.repeat(sizes), 20)}
    return bl.climb(bl.normal_normal(RESPONSE, by="<i>g"), table, seed=1)


@pytest.fixture(scope="module")
def report(ladder, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "page.html"
    bl.report(ladder, path)
    return path


def test_the_page_is_in_order_and_refers_to_nothing_outside(report):
    text = report.read_text("utf-8")
    marks = ['class="verdict"', 'id="model"', 'id="pictures"', 'id="groups"', 'id="checks"']
    assert [text.index(mark) for mark in marks] == sorted(text.index(mark) for mark in marks)
    assert text.index("default-src 'none'") < text.index("<style>")
    assert all(to.startswith(("#", "data:")) for to in re.findall(r'(?:src|href)="([^"]*)', text))
    assert text.count("<script") == 1 and "<b>" not in text and "<i>" not in text
    assert "Not drawn" not in text and text.count("agrees with the closed form.") == 5


@pytest.mark.filterwarnings("error:Glyph")
def test_a_report_changes_no_setting_and_leaves_fonts_to_the_browser(tmp_path):
    before = dict(matplotlib.rcParams.copy().items())
    bl.report(bl.fit(bl.normal_normal("y", "g", "se"), {
        "y": [1.0, 9, 4, 20], "se": [1.0] * 4, "g": ["東京", "大阪", "القاهرة", "दिल्ली"]
    }, 3), tmp_path / "page.html")  # fmt: skip
    assert dict(matplotlib.rcParams.copy().items()) == before


def test_several_params_each_get_a_table(tmp_path):
    bl.report(bl.climb(sleepstudy.spec, sleepstudy.table(), stairs=(1, 3)), tmp_path / "page.html")
    text = (tmp_path / "page.html").read_text("utf-8")
    assert text.count("<section data-groups=") == 2 and "Not drawn" not in text


def test_a_stair_with_no_answer_and_a_model_with_no_groups_are_explained(tmp_path):
    table = {"y": [1.0, 5, 2, 9], "g": list("abcd")}
    bl.report(bl.climb(bl.normal_normal("y", "g"), table, stairs=(1, 4)), tmp_path / "a.html")
    assert "Stair 1 (ML) has no answer" in (tmp_path / "a.html").read_text("utf-8")
    bl.report(bl.climb(bl.normal_normal("y"), table, stairs=(1, 4)), tmp_path / "b.html")
    assert "This model has no groups" in (tmp_path / "b.html").read_text("utf-8")


def test_a_failure_keeps_the_earlier_file(ladder, tmp_path, monkeypatch):
    def interrupted(*args):
        raise KeyboardInterrupt

    path = tmp_path / "page.html"
    path.write_text("earlier")
    with pytest.raises(bl.SpecError, match="Ladder"):
        bl.report("ladder", path)
    with pytest.raises(bl.LadderError, match="Cannot write"):
        bl.report(ladder, tmp_path / "absent" / "page.html")
    monkeypatch.setattr(page.plot, "stairs", interrupted)
    with pytest.raises(KeyboardInterrupt):
        bl.report(ladder, path)
    assert path.read_text() == "earlier" and list(tmp_path.iterdir()) == [path]


def test_fifty_thousand_groups_take_under_ten_megabytes(tmp_path):
    rng, count = np.random.default_rng(0), 50_000
    se = rng.uniform(0.5, 3, count)
    labels = [rng.bytes(18).hex() for _ in range(count)]
    table = pd.DataFrame({"g": labels, "se": se, "y": rng.normal(0, np.hypot(1, se))})
    ladder = bl.climb(bl.normal_normal("y", "g", "se"), table, stairs=(1, 2, 3, 4))
    bl.report(ladder, tmp_path / "page.html")
    assert count * 18 < (tmp_path / "page.html").stat().st_size < 10e6


class Browser:
    """Headless Chromium, driven by its DevTools protocol over a pipe."""

    def __init__(self, profile):
        flags = [
            "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
            "--disable-background-networking", "--disable-component-update",
            "--remote-debugging-pipe", f"--user-data-dir={profile}",
            *["--no-sandbox"] * (os.geteuid() == 0),
        ]  # fmt: skip
        # Chromium reads commands from descriptor 3 and answers on 4.
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null 1>&2', "sh", CHROMIUM, *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.session, self.events = {}, []
        tab = self.send("Target.createTarget", url="about:blank")
        self.session = self.send("Target.attachToTarget", **tab, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.send(f"{domain}.enable")

    def send(self, method, **params):
        command = {"id": 1, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(command).encode() + b"\0")
        self.process.stdin.flush()
        while "id" not in (message := self.receive()):
            pass
        assert "error" not in message, message
        return message["result"]

    def receive(self):
        data = bytearray()
        while (byte := self.process.stdout.read(1)) != b"\0":
            assert byte, "Chromium stopped"
            data += byte
        self.events.append(json.loads(data))
        return self.events[-1]

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def value(self, expression):
        found = self.send(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in found, found
        return found["result"].get("value")

    def open(self, path, width):
        self.send(
            "Emulation.setDeviceMetricsOverride",
            width=width, height=800, deviceScaleFactor=1, mobile=width < 600,
        )  # fmt: skip
        self.events.clear()
        self.send("Page.navigate", url=path.as_uri())
        while not self.seen("Page.loadEventFired"):
            self.receive()
        self.value("""(async () => {
            for (let tries = 0; !document.querySelector('output').textContent; tries++) {
                if (tries > 600) throw new Error('the group table never appeared');
                await new Promise(done => setTimeout(done, 50));
            }
        })()""")

    def click(self, selector):
        x, y = self.value(f"""(() => {{
            const target = document.querySelector({json.dumps(selector)});
            target.scrollIntoView({{block: 'center', inline: 'center'}});
            const box = target.getBoundingClientRect();
            return [box.x + box.width / 2, box.y + box.height / 2];
        }})()""")
        for kind in ("mousePressed", "mouseReleased"):
            self.send("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def search(self, text):
        self.click("input")
        self.value("document.querySelector('input').select()")
        self.send("Input.insertText", text=text)

    def rows(self):
        return self.value("""[...document.querySelectorAll('section tbody tr')]
            .map(row => [...row.cells].map(cell => cell.textContent))""")

    def close(self):
        self.session = {}
        self.send("Browser.close")
        self.process.communicate()


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if CHROMIUM is None or os.name != "posix":
        pytest.skip("Chromium is not on PATH, so the report was not tried in a browser.")
    opened = Browser(tmp_path_factory.mktemp("profile"))
    yield opened
    opened.close()


@pytest.mark.parametrize("width", [1280, 375], ids=["desktop", "phone"])
def test_the_report_in_a_browser(browser, report, ladder, width):
    groups = ladder["bayes"].groups()
    browser.open(report, width)
    assert browser.value("document.documentElement.scrollWidth") <= width
    assert (
        browser.value("document.querySelector('.verdict').textContent") == ladder.verdict.sentence
    )
    assert browser.value("document.querySelector('.verdict').getBoundingClientRect().bottom") < 800
    assert browser.value("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 6

    rows = browser.rows()
    for _ in range(2):
        browser.click(".next")
        rows += browser.rows()
    assert browser.value("document.querySelector('.next').disabled")
    assert [row[0] for row in rows] == list(groups.index)
    np.testing.assert_allclose(
        np.array([row[1:] for row in rows], float)[:, [0, 1, 5, 6, 7, 8]],
        groups[["n", "raw", "estimate", "lower", "upper", "shrinkage"]],
        rtol=1e-3,
        atol=1e-3,
    )

    browser.click("section th:nth-child(2) button")
    assert [row[1] for row in browser.rows()] == [str(n) for n in range(1, 26)]
    for rising in (True, False):
        browser.click("section th:nth-child(7) button")
        expected = groups["estimate"].sort_values(ascending=rising).index[:25]
        assert [row[0] for row in browser.rows()] == list(expected)

    for label in HOSTILE:
        browser.search(label.upper())
        assert [row[0] for row in browser.rows()] == [label]
        assert browser.value("document.documentElement.scrollWidth") <= width
    browser.search(".*")
    assert browser.value("document.querySelector('output').textContent") == "No group matches"

    assert browser.value("document.title") == f"Bayes ladder: {RESPONSE}"
    assert not browser.seen("Log.entryAdded") and not browser.seen("Runtime.exceptionThrown")
    asked = {event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")}
    assert {url for url in asked if not url.startswith(("data:", "blob:"))} == {report.as_uri()}
