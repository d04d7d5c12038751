"""Two reviewers side by side on whole articles, each with a browser and a process of their own."""

import json
from collections import Counter

import pytest
from browsers import DESKTOP, PHONE, Chromium, Firefox
from harness import PEOPLE, PLACES, wait_until
from web import Server

FILLER = "The committee then went through the figures for the last quarter, and nobody had much to add. " * 5
TYPES = dict.fromkeys(PEOPLE, "PER") | dict.fromkeys(PLACES, "LOC")
PAGES = ["live", "review", "audit", "names", "rules", "learning", "activity", "try"]
# The question, if it can be answered, with where its words start and whether they and the buttons are in view.
QUESTION = """() => {
    const [text, mark] = ["#review-text", "#review-text .asked"].map((one) => document.querySelector(one));
    const buttons = [...document.querySelectorAll("#review-card button")];
    if (!mark?.offsetParent || buttons.some((button) => button.ariaDisabled)) return null;
    const before = new Range();
    before.setStart(text, 0);
    before.setEndBefore(mark);
    const isInView = (node) => {
        const { left, top, width, height } = node.getClientRects()[0];
        return node.contains(document.elementFromPoint(left + width / 2, top + height / 2));
    };
    const start = before.toString().length;
    return { text: text.textContent, start, words: mark.textContent, inView: [mark, ...buttons].every(isInView) };
}"""
# The box around the letters at these places of the text.
LETTERS = """(start, end) => {
    const walker = document.createTreeWalker(document.querySelector("#review-text"), NodeFilter.SHOW_TEXT);
    let node = walker.nextNode();
    for (; start >= node.length; node = walker.nextNode()) [start, end] = [start - node.length, end - node.length];
    const range = new Range();
    range.setStart(node, start);
    range.setEnd(node, end);
    return range.getClientRects()[0].toJSON();
}"""
BUTTON = """(label) => [...document.querySelectorAll("button")]
    .find((button) => button.offsetParent && button.lastChild.textContent === label).getBoundingClientRect().toJSON()"""


def article(number):
    """Its text, and its true entities. The list has only a part of the port's name, and lacks the bank."""
    person, place, port = PEOPLE[number], PLACES[number], PLACES[number + 3]
    lines = [f"Report {number}: {person} spoke.", f"Port {port} is shut.", f"Old Tarn Bank pays. It is in {place}."]
    text = f"\n\n{FILLER}\n\n".join([*lines, f"Then {PEOPLE[number + 3]} left."])
    names = {person: "PER", f"Port {port}": "LOC", "Old Tarn Bank": "LOC", place: "LOC", PEOPLE[number + 3]: "PER"}
    return text, {(text.index(name), name, kind) for name, kind in names.items()}


class Reviewer:
    def __init__(self, name, browser, hand, origin):
        self.name, self.browser, self.hand, self.asked = name, browser, hand, []
        browser.open(f"{origin}/#review")
        wait_until(lambda: browser.run("() => document.activeElement.ariaLabel") == "Your name", "the dialog")
        browser.type(name)
        browser.press("Enter")

    def touch(self, box):
        point = self.browser.tap if self.hand == "touch" else self.browser.click
        point(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)

    def question(self, words=None):
        found = self.browser.run(QUESTION)
        return found if found and words in [None, found["words"]] else None

    def pick(self, kind):
        if self.hand != "keyboard":
            return self.touch(self.browser.run(BUTTON, kind))
        types = self.browser.run("() => [...document.querySelectorAll('#choices bdi')].map((one) => one.textContent)")
        return self.browser.press(str(types.index(kind) + 1))

    def report(self, text, words):
        start = text.index(words)
        first, last = (self.browser.run(LETTERS, at, at + 2) for at in [start, start + len(words) - 2])
        if self.hand == "keyboard":
            self.browser.press("m")
            self.browser.type(words)
            self.browser.press("Enter")
        elif self.hand == "mouse":
            self.browser.drag((first["left"] + 1, first["y"] + 8), (last["right"] - 1, last["y"] + 8))
        else:
            self.touch(first)
            wait_until(lambda: self.question(words.split()[0]), "the first word")
            self.touch(self.browser.run(LETTERS, start + len(words) - 2, start + len(words)))
        wait_until(
            lambda: self.browser.run("() => document.querySelector('#question bdi').textContent") == words, words
        )
        self.pick("LOC")

    def answer(self):
        """Whether there was a question."""
        if not (question := self.question()):
            return False
        text, start, words = question["text"], question["start"], question["words"]
        assert question["inView"], question
        self.asked.append((text[:9], start))
        if text[:start].endswith("Port "):
            if self.hand == "keyboard":
                self.browser.press("Shift+ArrowLeft")
            else:
                self.touch(self.browser.run(LETTERS, start - 5, start - 1))
            wait_until(lambda: self.question(f"Port {words}"), "the longer name")
        elif text[:start].endswith("It is in "):
            self.report(text, "Old Tarn Bank")
            wait_until(lambda: self.question(words), "the question again")
        self.pick(TYPES[words])
        wait_until(lambda: not self.question(words) or self.question()["start"] != start, "the answer to be taken")
        return True

    def sees(self, text):
        return text in self.browser.run("() => document.body.innerText")


@pytest.fixture
def opened():
    browsers = []
    yield lambda browser: browsers.append(browser) or browser
    for browser in browsers:
        browser.close()


@pytest.mark.parametrize("at_the_desk", ["chromium", "firefox"])
def test_nothing_is_asked_twice_or_lost_through_a_reload_and_a_restart(
    pipeline, browser, opened, at_the_desk, tmp_path
):
    pipeline.settings["trainer"]["types"] = ["PER", "LOC"]
    servers = [Server(pipeline, "tagger,archiver"), Server(pipeline, "archiver")]
    articles = dict(map(article, range(3)))
    results = [pipeline.tag(text) for text in articles]
    desk = opened(Chromium(browser, DESKTOP) if at_the_desk == "chromium" else Firefox(DESKTOP))
    phone = opened(Firefox(PHONE) if at_the_desk == "chromium" else Chromium(browser, PHONE))
    ana, bo = Reviewer("ana", desk, "keyboard", servers[0].origin), Reviewer("bo", phone, "touch", servers[1].origin)

    for turn in range(2):
        ana.hand = ["keyboard", "mouse"][turn]
        wait_until(ana.answer, "ana's question")
        wait_until(bo.answer, "bo's question")
    for one in [ana, bo]:
        before = wait_until(one.question, "a question")
        assert one.browser.violations() == []
        one.browser.screenshot(tmp_path / f"{one.name}-review.png")
        one.browser.reload()
        assert wait_until(one.question, "the same question") == before

    # Her answer has nowhere to go, and her page is opened again once there is.
    servers[0].process.kill()
    # The notice moves the text, which must not happen under her pointer.
    wait_until(lambda: ana.sees("No connection"), "the lost connection")
    wait_until(ana.answer, "her answer")
    wait_until(lambda: ana.sees("not sent yet"), "the notice")
    desk.open("about:blank")
    servers[0] = Server(pipeline, "tagger,archiver", listen=f"127.0.0.1:{servers[0].port}")
    desk.open(f"{servers[0].origin}/#review")

    def take_turns():
        ana.hand = "mouse" if ana.hand == "keyboard" else "keyboard"
        answered = [one.answer() for one in [ana, bo]]
        return not any(answered) and all(one.sees("Nothing to review") for one in [ana, bo])

    wait_until(take_turns, "the end of the queue", seconds=240)
    times_asked = Counter([*ana.asked, *bo.asked])
    assert all(len(set(one.asked)) == len(one.asked) > 2 for one in [ana, bo])
    assert len(times_asked) == sum(len(result["entities"]) for result in results)
    assert sum(count > 1 for count in times_asked.values()) <= 2

    def answered():
        records = {record["id"]: record for record in (json.loads(one.value()) for one in pipeline.read("feedback"))}
        return Counter(
            record["user"] for record in records.values() if record["answer"] != "missed" or is_a_port(record)
        )

    def is_a_port(record):
        return any(
            one["id"] == record["result"] and one["text"][record["start"] :].startswith("Port") for one in results
        )

    wait_until(lambda: answered() == {one.name: len(one.asked) for one in [ana, bo]}, "every answer")
    for server in servers:
        shown = server.get(f"/v1/review/marks?results={','.join(result['id'] for result in results)}").json["results"]
        for result in results:
            marks = {(mark["start"], mark["text"], mark["type"]) for mark in shown[result["id"]]["marks"]}
            assert marks == articles[result["text"]]

    for one in [ana, bo]:
        for page in PAGES:
            one.browser.run("(page) => { location.hash = page }", page)
            wait_until(lambda: one.browser.run("(id) => !document.getElementById(id).hidden", page), page)  # noqa: B023
            assert one.browser.violations() == [], page
            assert one.browser.run("() => document.documentElement.scrollWidth <= innerWidth"), page
