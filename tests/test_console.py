"""The console, in headless Chromium. No page may report an error, or ask anything of another origin."""

import json
import re
import signal
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from browsers import AXE
from harness import TIMEOUT, Pipeline, command, environment, validator, wait_until
from playwright.sync_api import expect
from web import Server

expect.set_options(timeout=1000 * TIMEOUT)

BUTTON_ROWS = ["choices", "other-choices"]
MARKUP = "<img src=x onerror=alert(1)>"
NAMES = {"Zoe\u0308": "PER", "القاهرة": "LOC", "חיפה": "LOC", "𠮷野家": "ORG", "A<b>Ltd</b>B": MARKUP}


class Visit:
    """A page in a browser profile of its own."""

    def __init__(self, browser, address, user="ana", **options):
        self.page = browser.new_context(**options).new_page()
        if user:
            self.page.add_init_script(f"localStorage.setItem('spanstream.user', {json.dumps(user)})")
        self.page.set_default_timeout(1000 * TIMEOUT)
        self.host, self.hosts, self.errors = urlsplit(address).netloc, set(), []
        self.page.context.on("request", lambda request: self.hosts.add(urlsplit(request.url).netloc))
        self.page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        self.page.on("pageerror", lambda error: self.errors.append(error.stack))
        self.page.on("dialog", lambda dialog: (self.errors.append("a script has run"), dialog.dismiss()))
        self.page.goto(address)


@pytest.fixture
def visit(browser):
    """Opens an address. `expected` matches the errors that the test brings about."""
    visits = []

    def open_page(address, expected=None, **options):
        visits.append((Visit(browser, address, **options), expected))
        return visits[-1][0].page

    yield open_page
    for one, _ in visits:
        one.page.context.close()
    for one, expected in visits:
        assert [error for error in one.errors if not (expected and re.search(expected, error))] == []
        assert one.hosts == {one.host}


@pytest.fixture(scope="module")
def server(tmp_path_factory, tiny_encoder):
    """Shared, and with no model."""
    pipeline = Pipeline(tmp_path_factory.mktemp("console"), tiny_encoder)
    with (pipeline.folder / "names.tsv").open("a", encoding="utf-8") as names:
        names.writelines(f"{name}\t{kind}\t\n" for name, kind in [*NAMES.items(), ("Jordan", "LOC"), ("Jordan", "PER")])
    try:
        yield Server(pipeline, "tagger,archiver")
    finally:
        pipeline.close()


def answers(server, result, count):
    """The records on the feedback topic with this result's key, less their ids."""

    def read():
        return [json.loads(r.value()) for r in server.pipeline.read("feedback") if r.key().decode() == result["id"]]

    wait_until(lambda: len(read()) >= count, f"{count} answers")
    records = read()
    for record in records:
        validator("feedback").validate(record)
    assert len({record.pop("id") for record in records}) == len(records)
    return records


def ask(page, result, name=None):
    """Opens `result` under Review, from Live: at the entity `name`, or else as a whole."""
    page.get_by_role("link", name="Live").click()
    item = page.locator("#feed > li").filter(has_text=result["text"]).first
    item.get_by_role("button").filter(has_text=name or "Open").first.click()
    expect(page.locator("#question")).to_contain_text(name or "Was a name missed?")


def press(page, *keys):
    """Each once its question can be answered."""
    for key in keys:
        expect(page.locator("main button[aria-disabled]")).to_have_count(0)
        page.keyboard.press(key)


def assert_accessible(page):
    page.evaluate(f"() => {{ {AXE} }}")
    found = page.evaluate("async () => (await axe.run()).violations")
    assert not found, [(node["html"], node["failureSummary"]) for rule in found for node in rule["nodes"]]


def marks(text):
    """Each mark's type, and its place in code points."""
    script = """(node) => [...node.querySelectorAll("mark")].map((mark) => {
        const before = new Range();
        before.setStart(node, 0);
        before.setEndBefore(mark);
        return [mark.dataset.type ?? "?", [...before.toString()].length, mark.textContent];
    })"""
    return [tuple(mark) for mark in text.evaluate(script)]


def places(text, *names):
    return [(kind, text.index(name), name) for name, kind in names]


def drag_over(text, letters):
    """Selects them with the mouse."""
    script = """(node, letters) => {
        const part = [...node.childNodes].find((child) => child.data?.includes(letters));
        const range = new Range();
        range.setStart(part, part.data.indexOf(letters));
        range.setEnd(part, range.startOffset + letters.length);
        return [...range.getClientRects()].map((line) => line.toJSON());
    }"""
    lines, mouse = text.evaluate(script, letters), text.page.mouse
    mouse.move(lines[0]["left"] + 1, lines[0]["top"] + lines[0]["height"] / 2)
    mouse.down()
    mouse.move(lines[-1]["right"] - 1, lines[-1]["top"] + lines[-1]["height"] / 2, steps=2)
    mouse.up()


def rows(table):
    return [row.locator("td").all_text_contents() for row in table.locator("tbody tr").all()]


def test_live_texts_are_shown_as_sent_and_marked_at_the_right_places(server, visit):
    cases = {
        "<script>alert(1)</script> &amp; <i>Ada</i> in Oslo": [("Ada", "PER"), ("Oslo", "LOC")],
        "👩‍👩‍👧 🇳🇴 Oslo 🙂🙂 𠮷野家 🙂 Malmö": [("Oslo", "LOC"), ("𠮷野家", "ORG"), ("Malmö", "LOC")],
        "e\u0301e\u0301 Zoe\u0308 \t and\r\n\n  Emil ": [("Zoe\u0308", "PER"), ("Emil", "PER")],
        "من القاهرة إلى Paris ثم חיפה.": [("القاهرة", "LOC"), ("Paris", "LOC"), ("חיפה", "LOC")],
        "nothing here": [],
    }
    page = visit(server.origin)
    expect(page.locator("#state")).to_have_text("Running")
    for text in cases:
        server.pipeline.tag(text)
    shown = page.locator("#feed .text")
    expect(shown.first).to_have_text("nothing here")
    for at, (text, names) in enumerate(reversed(cases.items())):
        assert shown.nth(at).text_content() == text
        assert marks(shown.nth(at)) == places(text, *names)
        expect(shown.nth(at)).to_have_css("direction", "rtl" if "القاهرة" in text else "ltr")
    expect(page.locator("#facts")).to_contain_text(server.pipeline.topics["input"])


def test_the_feed_holds_still_when_paused_and_a_click_on_an_entity_asks_about_it(server, visit):
    server.show("Ada is early")
    page = visit(server.origin)
    latest = page.locator("#feed .text").first
    expect(latest).to_have_text("Ada is early")
    page.get_by_role("button", name="Pause").click()
    server.pipeline.tag("Boris is slow in Riga")
    expect(page.locator("#held")).to_have_text("1 new text")
    assert latest.text_content() == "Ada is early"
    page.get_by_role("button", name="Resume").click()
    expect(latest).to_have_text("Boris is slow in Riga")
    latest.get_by_text("Riga").click()
    expect(page.get_by_role("heading", name="What is “Riga”?")).to_be_visible()
    press(page, "1")
    # The rest of the text is still open.
    page.get_by_label("Name", exact=True).fill("boris")
    expect(page.locator("#review-text")).to_have_text("Boris is slow in Riga")
    expect(page.locator("#question")).to_have_text("What is “Boris”?")


def test_each_key_sends_its_answer_and_undo_takes_it_back(server, visit):
    result = server.show("Jordan, Ada, Boris, Chen, Dara, Emil, Farah and Oslo")
    jordan, ada, boris, chen, dara, _, _, oslo = (entity["id"] for entity in result["entities"])
    second = result["entities"][0]["ask"]["types"][1]["type"]
    page = visit(server.origin, user=None)
    page.get_by_role("button", name="Jordan").first.click()
    # None of these is a command.
    page.get_by_label("Your name").press_sequentially("nux1\n")
    expect(page.locator("#question")).to_have_text("What is “Jordan”?")
    press(page, "9", "Control+x", "t")
    assert_accessible(page)
    press(page, "Escape", "j", "n", "j", "j", "X", "u")
    expect(page.locator("#question")).to_have_text("What is “Boris”?")
    press(page, "1")
    ask(page, result, "Jordan")
    press(page, "j", "j", "j", "t")
    page.get_by_label("Another type").press_sequentially("R2 unit\n")
    press(page, "k", "k", "k", "k", "t")
    page.get_by_label("Another type").press_sequentially("loc\n")
    press(page, "k", "i")
    page.get_by_label("Name or id").fill("qui")
    page.get_by_role("button", name="place-Quito").click()
    expect(page.locator("#review-text mark")).to_have_count(8)
    types = [kind for kind, _, _ in marks(page.locator("#review-text"))]
    assert types == ["?", "?", "PER", "R2 unit", "LOC", "PER", "PER", "LOC"]
    press(page, "2")
    assert answers(server, result, 8) == [
        {"user": "nux1"} | answer
        for answer in [
            {"entity": ada, "answer": "none"},
            {"entity": boris, "answer": "not_entity"},
            {"entity": boris, "answer": "retract"},
            {"entity": boris, "answer": "pick", "type": "PER"},
            {"entity": chen, "answer": "pick", "type": "R2 unit"},
            {"entity": dara, "answer": "pick", "type": "LOC"},
            {"entity": oslo, "answer": "pick", "type": "LOC", "kb_id": "place-Quito"},
            {"entity": jordan, "answer": "pick", "type": second},
        ]
    ]
    page.reload()
    expect(page.locator("#user")).to_have_text("nux1")

    other = visit(server.origin, user="bo")
    expect(other.locator("#feed .text").first.locator("[data-origin=feedback]")).to_have_count(6)


def test_an_answer_is_pending_until_the_broker_has_it_and_a_refused_one_is_asked_again(server, visit):
    result = server.show("Chen left Lima")
    page = visit(server.origin, expected="status of (503|400)")
    ask(page, result, "Chen")
    page.route("**/v1/feedback", lambda route: route.fulfill(status=400, json={"error": "no such thing"}), times=1)
    press(page, "x")
    expect(page.locator("#toast")).to_have_text("The answer was refused: no such thing")
    expect(page.locator("#question")).to_have_text("What is “Chen”?")
    expect(page.locator("#last-answer")).to_be_hidden()

    page.route("**/v1/feedback", lambda route: route.fulfill(status=503, json={"error": "no broker"}))
    press(page, "j", "x")
    expect(page.locator("#review-text .pending")).to_have_text("Lima")
    expect(page.locator("#problems")).to_contain_text("1 answer is not sent yet, and will be tried again: no broker")
    page.unroute("**/v1/feedback")
    expect(page.locator("#review-text .rejected:not(.pending)")).to_have_text("Lima")
    assert answers(server, result, 1) == [
        {"user": "ana", "entity": result["entities"][1]["id"], "answer": "not_entity"}
    ]


def test_the_second_half_of_a_double_tap_answers_nothing(server, visit):
    server.show("Farah, Farah and Farah agree")
    page = visit(f"{server.origin}/#review", user="hasty")
    expect(page.locator("#choices button").first).to_be_enabled()
    page.evaluate("() => [0, 1].forEach(() => document.querySelector('#choices button').click())")
    expect(page.locator("#answer-list li")).to_have_count(1)


def test_selected_words_are_reported_whole_and_in_code_points_and_a_sentence_can_be_copied(server, visit):
    result = server.show(
        "👩‍👩‍👧 Ada 🙂 lives in Sa\u0303o Bento 🙂 near Ouro, or so we have been told by all who know her"
    )
    page = visit(server.origin)
    drag_over(page.locator("#feed .text").first, "o Ben")
    page.get_by_role("button", name="Report “Sa\u0303o Bento”").click()
    text = page.locator("#review-text")
    page.locator("#choices").get_by_role("button", name="LOC").click()
    ask(page, result)
    sentence = "near Ouro, or so we have been told by all"
    drag_over(text, sentence)
    page.wait_for_timeout(1500)
    assert page.evaluate("getSelection().toString()") == sentence
    expect(page.locator("#question")).to_contain_text("Was a name missed?")
    page.evaluate("getSelection().removeAllRanges()")
    drag_over(text, " Our")
    expect(page.locator("#question")).to_have_text("What is “Ouro”?")
    page.locator("#choices").get_by_role("button", name="LOC").click()
    places = [(result["text"].index(words), words) for words in ["Sa\u0303o Bento", "Ouro"]]
    assert marks(text)[1:] == [("LOC", *place) for place in places]

    press(page, "u")
    spans = [
        {"user": "ana", "result": result["id"], "start": start, "end": start + len(words)} for start, words in places
    ]
    missed = [span | {"answer": "missed", "type": "LOC"} for span in spans]
    assert answers(server, result, 3) == [*missed, spans[1] | {"answer": "retract"}]


def test_markup_in_texts_types_and_user_names_stays_text(server, visit):
    user, kind = f'">{MARKUP}', "</button><script>alert(2)</script>"
    result = server.show(f"{MARKUP} A<b>Ltd</b>B hires Emil")
    page = visit(server.origin, user=user)
    ask(page, result, "A<b>Ltd</b>B")
    expect(page.locator("#choices bdi")).to_have_text([MARKUP])
    press(page, "t")
    page.get_by_label("Another type").press_sequentially(f"{kind}\n")
    expect(page.locator("#answer-list li")).to_have_text([f"A<b>Ltd</b>B{kind}"])
    assert [(one["user"], one["type"]) for one in answers(server, result, 1)] == [(user, kind)]
    page.get_by_role("link", name="Activity").click()
    expect(page.locator("#reviewers")).to_contain_text(user)
    page.get_by_role("link", name="Live").click()
    expect(page.locator("#type-counts")).to_contain_text(kind)
    assert page.locator("main").locator("img, script, .text b").count() == 0


def test_a_rule_is_previewed_made_listed_and_taken_back_under_the_proxys_name(pipeline, visit):
    pipeline.settings["trainer"] |= {"encoder": "light", "window_seconds": 3600, "publish_seconds": 1}
    server = Server(pipeline, None, user_header="X-Forwarded-User")
    results = [server.show(text) for text in ["Paris sang", "so did Paris", "Paris and Paris"]]
    page = visit(f"{server.origin}/#try", user=None, extra_http_headers={"X-Forwarded-User": "ana@example.org"})
    page.get_by_label("A text").fill("Paris waved")
    ask(page, results[0], "Paris")
    expect(page.locator("#user")).to_have_text("ana@example.org")
    press(page, "t")
    page.get_by_label("Another type").press_sequentially("per\n")
    wait_until(lambda: "PER" in server.get(f"/v1/review/marks?results={results[0]['id']}").text, "the answer")
    press(page, "a")
    expect(page.locator("dialog")).to_contain_text("It would change 3 mentions in 2 of the last 3 texts.")
    assert_accessible(page)
    page.keyboard.press("Enter")

    page.get_by_role("link", name="Live").click()
    expect(page.locator("#feed [data-type=PER]")).to_have_count(4)
    page.get_by_role("link", name="Try").click()
    expect(page.locator("#try-result mark")).to_have_attribute("data-type", "PER")
    page.get_by_role("link", name="Activity").click()
    expect(page.locator("#reviewers tbody tr")).to_contain_text(["ana@example.org100%"])
    expect(page.locator("#trends tbody tr")).to_contain_text(["Paris LOC4"])
    assert_accessible(page)
    page.get_by_role("link", name="Rules").click()
    expect(page.locator("#rule-list li")).to_contain_text(["ParisPERana@example.org, "])
    assert_accessible(page)
    page.get_by_role("button", name="Take back").click()
    page.keyboard.press("Enter")
    expect(page.locator("#rule-list")).to_have_text("There are no rules.")
    page.get_by_role("link", name="Try").click()
    expect(page.locator("#try-result mark")).to_have_attribute("data-type", "LOC")


def test_an_audit_is_edited_kept_through_a_reload_and_measured(server, visit):
    for number in range(60):
        server.pipeline.send("input", {"text": f"Ada took boat {number} from Oslo to Tarn"})
    server.pipeline.sent += 60
    server.pipeline.flush()
    page = visit(f"{server.origin}/#audit")
    text = page.locator("#audit-text")
    expect(text).to_contain_text("from Oslo to Tarn")
    press(page, "j", "x", "m")
    page.get_by_label("Words of the text").press_sequentially("tarn\n")
    page.locator("#audit-choices").get_by_role("button", name="LOC").click()
    page.reload()
    expect(text.locator("mark")).to_have_text(["Oslo", "Tarn"])
    press(page, "d")
    expect(page.locator("#audit-size")).to_contain_text("From 1 audited text,")
    expect(page.locator("#accuracy tbody tr").first.locator("b")).to_have_text(["All", "50", "50"])
    assert_accessible(page)


def test_a_long_text_is_read_to_its_end_before_its_audit_and_a_double_tap_sends_none(pipeline, visit):
    server = Server(pipeline, "tagger")
    for number in range(60):
        pipeline.send("input", {"text": f"Ada took boat {number}." + "\nNothing happened." * 12})
    pipeline.flush()
    page = visit(f"{server.origin}/#audit", viewport={"width": 360, "height": 640})
    done = page.get_by_role("button", name="Done")
    expect(page.get_by_role("button", name="Read on")).to_be_visible()
    while page.get_by_role("button", name="Read on").is_visible():
        page.get_by_role("button", name="Read on").dispatch_event("click")
        page.wait_for_timeout(100)
    press(page, "j")
    expect(page.locator("#audit-choices button").first).to_be_enabled()
    page.evaluate("(ids) => ids.forEach((id) => document.querySelector(`#audit-${id} button`).click())", BUTTON_ROWS)
    expect(done).to_be_enabled()
    assert server.get("/v1/audit").json["texts"] == 0
    done.click()
    expect(page.locator("#audit-size")).to_contain_text("From 1 audited text,")


def test_undo_brings_an_earlier_answer_back_and_a_double_tap_undoes_one(server, visit):
    result = server.show("Dara rows, and Emil steers")
    page = visit(server.origin)
    for key in ["x", "1"]:
        ask(page, result, "Dara")
        press(page, key)
    page.evaluate("() => [0, 1].forEach(() => document.querySelector('#last-answer button:last-child').click())")
    expect(page.locator("#answer-list li")).to_have_text(["Darano entity"])
    assert [one["answer"] for one in answers(server, result, 4)] == ["not_entity", "pick", "retract", "not_entity"]


def test_it_says_what_to_send_and_what_is_wrong_and_keeps_its_order_through_a_restart(pipeline, visit):
    pipeline.settings["input"]["text"] = "/post/body"
    pipeline.settings["topics"] = pipeline.topics | {"input": [pipeline.topics["input"], f"{pipeline.group}.typo"]}
    server = Server(pipeline, "tagger")
    page = visit(server.origin, expected="net::ERR_")
    expect(page.locator("#feed-empty")).to_contain_text(f"Send records to the topic {pipeline.topics['input']}")
    expect(page.locator("#feed-empty")).to_contain_text('{"post":{"body":"Ada flew to Oslo."}}')
    pipeline.send("input", {"text": "in the wrong field"})
    texts = [f"Ada counts {number}" for number in range(6)]
    for text in texts[:3]:
        pipeline.send("input", {"post": {"body": text}})
    pipeline.flush()
    problems = [f"The topic {pipeline.group}.typo does not exist.", "was refused as missing_field"]
    expect(page.locator("#problems li")).to_contain_text(problems)
    expect(page.locator("#state")).to_have_text("2 problems")
    expect(page.locator("#feed .text")).to_have_text(texts[2::-1])
    assert_accessible(page)

    server.process.stop()
    for text in texts[3:]:
        pipeline.send("input", {"post": {"body": text}})
    pipeline.flush()
    expect(page.locator("#state")).to_have_text("No connection")
    server = Server(pipeline, "tagger", listen=f"127.0.0.1:{server.port}")
    expect(page.locator("#feed .text")).to_have_text(texts[::-1])

    server.process.stop()
    for _ in range(1200):
        pipeline.send("input", {"post": {"body": "unread"}})
    pipeline.flush()
    Server(pipeline, "archiver", listen=f"127.0.0.1:{server.port}")
    expect(page.locator("#problems")).to_contain_text("The taggers are 1200 records behind.")


def test_a_forgotten_text_leaves_an_open_page(server, visit):
    server.show("Ada stays")
    result = server.show("Emil has a secret")
    page = visit(f"{server.origin}/#live")
    expect(page.locator("main")).to_contain_text("has a secret")
    wait_until(lambda: list(server.pipeline.folder.glob("data/archive/messages/*")), "an archive")
    server.pipeline.run("archive", "forget", "--message", result["id"])
    expect(page.locator("main")).not_to_contain_text("has a secret")
    expect(page.locator("main")).to_contain_text("stays")


def test_the_try_box_tags_what_is_typed_and_records_nothing(server, visit):
    page = visit(f"{server.origin}/#try")
    text = f"🙂 {MARKUP} Quito"
    page.get_by_label("A text").fill(text)
    expect(page.locator("#try-result .text")).to_have_text(text)
    assert marks(page.locator("#try-result .text")) == places(text, ("Quito", "LOC"))
    assert rows(page.locator("#try-result")) == [["Quito", "LOC100%", "the list", "place-Quito"]]
    page.get_by_label("A text").fill("nobody")
    expect(page.locator("#try-result")).to_contain_text("No entities")
    assert text not in [json.loads(record.value())["text"] for record in server.pipeline.read_to_end("entities")]


def test_suggested_names_are_added_retyped_made_aliases_and_dismissed(server, visit):
    names = ["Old <u>Zed</u> Bay", "Kestrel", "Christiania", "Foo"]
    page = visit(f"{server.origin}/#names", has_touch=True, is_mobile=True)

    def confirm(name):
        result = server.pipeline.tag(f"🙂 {name} is calm")
        server.pipeline.answer(result, result=result["id"], answer="missed", start=2, end=2 + len(name), type="BAY")
        return page.locator("#suggested li").filter(has_text=name)

    row = confirm(names[0])
    expect(row).to_contain_text(f"{names[0]}BAY1 confirmed")
    assert_accessible(page)
    row.get_by_role("button", name="Add").tap()
    expect(row).to_contain_text("Added as BAY")
    # They appear after a tap, too.
    retyped, alias, dismissed = map(confirm, names[1:])
    retyped.get_by_role("button", name="Retype").tap()
    page.get_by_label("Another type").press_sequentially("org\n")
    alias.get_by_role("button", name="Alias").tap()
    page.get_by_label("Name or id").fill("Oslo")
    page.get_by_role("button", name="place-Oslo").tap()
    dismissed.get_by_role("button", name="Dismiss").tap()
    expect(dismissed).to_contain_text("Dismissed")

    wait_until(
        lambda: not any(name in server.get("/v1/kb/suggestions").text for name in names), "the list to have them"
    )
    assert "Foo" not in server.pipeline.run("kb", "suggest").stdout
    entities = server.pipeline.tag(", ".join(names))["entities"]
    assert [(e["type"], e["kb_id"]) for e in entities] == [("BAY", None), ("ORG", None), ("LOC", "place-Oslo")]
    page.get_by_role("link", name="Rules").tap()
    page.locator("#added li").filter(has_text="KestrelORGana, ").get_by_role("button").tap()
    page.locator("dialog").get_by_role("button", name="Take back").tap()
    expect(page.locator("#added li")).to_have_count(2)


def test_with_a_token_and_models_it_asks_the_drawn_list_and_plots_the_answers(pipeline, trained_model, visit):
    pipeline.settings["tagger"] |= {"top_k": 1, "explore": 0.5}
    pipeline.import_model(trained_model)
    pipeline.import_model(trained_model)
    server = Server(pipeline, "tagger,archiver", host="0.0.0.0", token="hunter2")
    server.process.wait_for_log("tagging with model")

    def has_both_kinds_of_list():
        result = pipeline.tag(f"{pipeline.sent}: Ada flew to Oslo, and Boris to Riga")
        lists = {
            (entity["ask"]["policy"], entity["ask"]["types"][0]["type"] == entity["type"])
            for entity in result["entities"]
        }
        return lists >= {("top", True), ("uniform", False)} and result

    result = wait_until(has_both_kinds_of_list, "a top list, and a drawn one that differs")
    drawn = [entity["ask"]["types"][0]["type"] for entity in result["entities"]]
    on_top_lists = sum(entity["ask"]["policy"] == "top" for entity in result["entities"])

    page = visit(server.origin, http_credentials={"username": "any", "password": "hunter2"})
    ask(page, result, result["entities"][0]["text"])
    for at in range(1, len(drawn)):
        press(page, *["j"] * at, "1")
    press(page, "1")
    assert [answer["type"] for answer in answers(server, result, len(drawn))] == [*drawn[1:], drawn[0]]

    page.get_by_role("link", name="Learning").click()
    share = f"v2: Accepted, 100.0% ({on_top_lists} of {on_top_lists})"
    expect(page.locator("#acceptance-plot circle")).to_have_text([share])
    [card] = trained_model.glob("versions/*/card.json")
    fit = json.loads(card.read_text())["gate"]["fit"]
    points = page.locator("#history-plot .series-1 circle")
    expect(points).to_have_text([f"v{number}: List fit, {fit:.1f}%" for number in [1, 2]])
    assert "F1" not in page.locator("#history-plot").text_content() + page.locator("#versions").text_content()
    assert [row[0].endswith("served") for row in rows(page.locator("#versions"))] == [True, False]

    page.locator("#diff-versions").get_by_label("From").select_option("list")
    page.get_by_role("button", name="Compare").click()
    expect(page.locator("#diff")).to_contain_text("the last")
    assert_accessible(page)
    for action, served in [("Pin", "pinned"), ("Roll back", "served")]:
        page.locator("#versions").get_by_role("button", name=action, exact=True).last.click()
        page.locator("dialog").get_by_role("button", name=action).click()
        expect(page.locator("#versions .served")).to_have_text(served)
    expect(page.locator("#versions tbody tr").first).to_contain_text("rolled back to v1")
    server.process.wait_for_log("tagging with model 000003")


def test_an_f1_and_each_kind_of_fit_have_a_series_and_a_column_of_their_own(server, visit):
    gates = [
        {"evidence": "estimate", "fit": 97},
        {"evidence": "gold", "f1": 23},
        {"evidence": "teacher", "fit": 88},
        {"evidence": "estimate", "fit": 96},
        None,
    ]
    card = {"created": "2026-03-01T12:00:00Z", "served": False, "texts": 1, "answers": 0}
    models = [card | {"version": f"{number:06}-0a1b2c3d", "gate": gate} for number, gate in enumerate(gates, 1)]
    page = visit(server.origin)
    page.route("**/v1/models", lambda route: route.fulfill(json={"models": models, "acceptance": []}))
    page.get_by_role("link", name="Learning").click()

    names = ["F1 on gold texts", "List fit", "Teacher fit"]
    expect(page.locator("#history-plot .legend li")).to_have_text(names)
    assert [line.locator("circle").all_text_contents() for line in page.locator("#history-plot g").all()] == [
        ["v2: F1 on gold texts, 23.0%"],
        ["v1: List fit, 97.0%", "v4: List fit, 96.0%"],
        ["v3: Teacher fit, 88.0%"],
    ]
    assert page.locator("#versions th").all_text_contents()[4:7] == names
    figures = [" ".join(row[4:7]) for row in rows(page.locator("#versions"))]
    assert figures == ["– – –", "– 96.0 –", "– – 88.0", "23.0 – –", "– 97.0 –"]


def test_a_page_from_another_origin_can_neither_post_nor_read(server, browser, tmp_path):
    script = """async (origin) => {
        const [address, body] = [`${origin}/v1/kb`, '{"surface": "forged", "type": "X"}'];
        const json = { method: "POST", headers: { "content-type": "application/json" }, body };
        const blind = { ...json, mode: "no-cors" };
        const tries = [fetch(address, json), fetch(`${origin}/v1/results`), fetch(address, blind)];
        return (await Promise.allSettled(tries)).map(({ status, value }) => value?.type ?? status);
    }"""
    field = """<input name='{"surface": "forged", "type": "X", "rest": "' value='"}'>"""
    form = f'<form method="post" enctype="text/plain" action="{server.origin}/v1/kb">{field}<button>Go</button></form>'
    (tmp_path / "index.html").write_text(form)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        # To a browser the first is the same site, and the second is not.
        for host in ["127.0.0.1", "localhost"]:
            with browser.new_page() as page:
                page.goto(f"http://{host}:{other.server_port}/")
                assert page.evaluate(script, server.origin) == ["rejected", "rejected", "opaque"]
                page.get_by_role("button").click()
                expect(page.locator("body")).to_contain_text("other sites may not post here")
        other.shutdown()
    assert "X:forged" not in server.names_added()


def test_the_demo_prints_an_address_that_works_and_the_page_tells_of_its_end(visit, tmp_path):
    variables = environment(SPANSTREAM__TRAINER__ENCODER="light")
    arguments = command("demo", "--seconds", 600)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
    with subprocess.Popen(arguments, cwd=tmp_path, env=variables, **pipes) as demo:
        try:
            address = next(found[0] for line in demo.stdout if (found := re.search(r"http://\S+", line)))
            page = visit(address, expected="net::ERR_", viewport={"width": 360, "height": 700})
            expect(page.locator("#feed mark").first).to_be_visible()
            for name in ["Live", "Try", "Learning", "Names", "Rules", "Activity", "Audit", "Review"]:
                page.get_by_role("link", name=name).click()
                expect(page.locator(f"#{name.lower()}")).to_be_visible()
                assert page.evaluate("document.documentElement.scrollWidth") <= 360, name
            page.get_by_role("link", name="Live").click()
            expect(page.locator("#facts")).not_to_contain_text("Lag")
            page.get_by_role("button", name="Pause").click()
            page.locator("#feed mark").first.click()
            expect(page.locator("#review-card")).to_be_visible()
            with page.expect_response("**/v1/feedback") as sent:
                press(page, "1")
            assert sent.value.status == 202
            demo.send_signal(signal.SIGINT)
            output, _ = demo.communicate(timeout=TIMEOUT)
            assert demo.returncode == 0 and "brokers are down" not in output, output
        finally:
            demo.kill()
    expect(page.locator("#state")).to_contain_text("No connection")
