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
from harness import TIMEOUT, Pipeline, command, environment, required, validator, wait_until
from playwright.sync_api import expect, sync_playwright
from web import Server

expect.set_options(timeout=1000 * TIMEOUT)

MARKUP = "<img src=x onerror=alert(1)>"
NAMES = {"Zoe\u0308": "PER", "القاهرة": "LOC", "חיפה": "LOC", "𠮷野家": "ORG", "A<b>Ltd</b>B": MARKUP}


class Visit:
    """A page in a browser profile of its own."""

    def __init__(self, browser, address, **options):
        self.page = browser.new_context(**options).new_page()
        self.page.set_default_timeout(1000 * TIMEOUT)
        self.host, self.hosts, self.errors = urlsplit(address).netloc, set(), []
        self.page.context.on("request", lambda request: self.hosts.add(urlsplit(request.url).netloc))
        self.page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        self.page.on("pageerror", lambda error: self.errors.append(error.stack))
        self.page.on("dialog", lambda dialog: (self.errors.append("a script has run"), dialog.dismiss()))
        self.page.goto(address)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=required("SPANSTREAM_TEST_CHROMIUM"))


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
    """Shared, and with no model. The latest text is the first to be reviewed, so earlier tests' do no harm."""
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


def drag_over(text, letters, overshoot=0):
    """Selects them with the mouse."""
    script = """(node, letters) => {
        const part = [...node.childNodes].find((child) => child.data?.includes(letters));
        const range = new Range();
        range.setStart(part, part.data.indexOf(letters));
        range.setEnd(part, range.startOffset + letters.length);
        return range.getBoundingClientRect().toJSON();
    }"""
    box, mouse = text.evaluate(script, letters), text.page.mouse
    middle = box["top"] + box["height"] / 2
    mouse.move(box["left"] + 1, middle)
    mouse.down()
    mouse.move(box["right"] - 1, middle + overshoot, steps=2)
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
    server.pipeline.tag("Boris is late in Riga")
    expect(page.locator("#held")).to_have_text("1 new text")
    assert latest.text_content() == "Ada is early"
    page.get_by_role("button", name="Resume").click()
    expect(latest).to_have_text("Boris is late in Riga")
    latest.get_by_text("Riga").click()
    expect(page.get_by_role("heading", name="What is “Riga”?")).to_be_visible()


def test_each_key_sends_its_answer_and_undo_takes_it_back(server, visit):
    result = server.show("Jordan, Ada, Boris, Chen, Dara, Emil, Farah and Oslo")
    jordan, ada, boris, chen, dara, _, _, oslo = (entity["id"] for entity in result["entities"])
    second = result["entities"][0]["ask"]["types"][1]["type"]
    page = visit(f"{server.origin}/#review")
    expect(page.locator("#question")).to_have_text("What is “Jordan”?")
    # None of these is a command.
    page.get_by_label("Answering as").press_sequentially("nux1\n")
    for key in ["9", "Control+x", "t", "Escape"]:
        page.keyboard.press(key)

    for key in ["2", "n", "X", "u", "1", "t"]:
        page.keyboard.press(key)
    page.get_by_label("Another type").press_sequentially("R2 unit\n")
    page.keyboard.press("t")
    known = page.locator("#chooser-types bdi").nth(1).text_content()
    for key in ["2", "s", "ArrowRight"]:
        page.keyboard.press(key)
    expect(page.locator("#question")).to_have_text("What is “Oslo”?")
    types = [kind for kind, _, _ in marks(page.locator("#review-text .text"))]
    assert types == [second, "PER", "R2 unit", known, "PER", "PER", "?"]
    page.get_by_role("button", name="Not an entity").click()
    assert answers(server, result, 8) == [
        {"user": "nux1"} | answer
        for answer in [
            {"entity": jordan, "answer": "pick", "type": second},
            {"entity": ada, "answer": "none"},
            {"entity": boris, "answer": "not_entity"},
            {"entity": boris, "answer": "retract"},
            {"entity": boris, "answer": "pick", "type": "PER"},
            {"entity": chen, "answer": "pick", "type": "R2 unit"},
            {"entity": dara, "answer": "pick", "type": known},
            {"entity": oslo, "answer": "not_entity"},
        ]
    ]

    page.reload()
    expect(page.locator("#feed .text").first).to_have_text(result["text"])
    expect(page.get_by_label("Answering as")).to_have_value("nux1")
    assert "Farah and Oslo" not in page.locator("#review-text").text_content()


def test_an_answer_that_does_not_arrive_is_asked_for_again(server, visit):
    result = server.show("Chen left Lima")
    page = visit(f"{server.origin}/#review", expected="status of 503")
    expect(page.locator("#question")).to_have_text("What is “Chen”?")
    page.route("**/v1/feedback", lambda route: route.fulfill(status=503, json={"error": "no broker"}), times=1)
    page.keyboard.press("x")
    expect(page.locator("#toast")).to_have_text("The answer was not sent: no broker")
    expect(page.locator("#question")).to_have_text("What is “Chen”?")
    expect(page.locator("#answered")).to_be_hidden()
    page.keyboard.press("n")
    assert answers(server, result, 1) == [{"entity": result["entities"][0]["id"], "answer": "none"}]


@pytest.mark.parametrize(("name", "where"), [("live", "#feed"), ("review", "#review-text")])
def test_selected_words_are_reported_whole_and_in_code_points(server, visit, name, where):
    result = server.show(f"👩‍👩‍👧 Ada 🙂 {name}s in Sa\u0303o Bento 🙂 near Ouro")
    page = visit(f"{server.origin}/#{name}")
    text = page.locator(f"{where} .text").first
    expect(text).to_have_text(result["text"])
    drag_over(text, "near")
    page.get_by_role("button", name="Cancel").click()

    expected = []
    for letters, overshoot, words in [("o Ben", 0, "Sa\u0303o Bento"), (" Our", 28, "Ouro")]:
        drag_over(text, letters, overshoot)
        expect(page.locator("#chooser-title bdi")).to_have_text(words)
        page.locator("#chooser").get_by_role("button", name="LOC").click()
        start = result["text"].index(words)
        assert marks(text)[-1] == ("LOC", start, words)
        expected.append({"result": result["id"], "start": start, "end": start + len(words)})
    page.keyboard.press("u")
    missed = [span | {"answer": "missed", "type": "LOC"} for span in expected]
    assert answers(server, result, 3) == [*missed, expected[1] | {"answer": "retract"}]
    assert [words for _, _, words in marks(text)] == ["Ada", "Sa\u0303o Bento"]


def test_markup_in_texts_types_and_user_names_stays_text(server, visit):
    user, kind = f'">{MARKUP}', "</button><script>alert(2)</script>"
    result = server.show(f"{MARKUP} A<b>Ltd</b>B hires Emil")
    page = visit(f"{server.origin}/#review")
    expect(page.locator("#question")).to_have_text("What is “A<b>Ltd</b>B”?")
    expect(page.locator("#choices bdi")).to_have_text([MARKUP])
    page.get_by_label("Answering as").press_sequentially(f"{user}\n")
    page.keyboard.press("t")
    page.get_by_label("Another type").press_sequentially(f"{kind}\n")
    expect(page.locator("#answer-list li")).to_have_text([f"A<b>Ltd</b>B{kind}"])
    assert [(one["user"], one["type"]) for one in answers(server, result, 1)] == [(user, kind)]
    page.get_by_role("link", name="Live").click()
    expect(page.locator("#type-counts")).to_contain_text(MARKUP)
    assert page.locator("main, dialog").locator("img, script, b").count() == 0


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


def test_a_confirmed_name_is_suggested_and_can_be_added(server, visit):
    name = "Old <u>Zed</u> Bay"
    result = server.pipeline.tag(f"🙂 {name} is calm")
    server.pipeline.answer(result, result=result["id"], answer="missed", start=2, end=2 + len(name), type="BAY")
    page = visit(f"{server.origin}/#names")
    row = page.get_by_role("row").filter(has_text=name)
    expect(row.locator("td")).to_have_text([name, "BAY", "New", "0", "–", "1", "0", "Add to the list"])
    row.get_by_role("button").click()
    expect(row.get_by_role("button")).to_have_text("Added")
    assert f"BAY:{name}" in server.names_added()
    wait_until(lambda: name not in server.get("/v1/kb/suggestions").text, "the list to have the name")
    assert [(e["text"], e["type"]) for e in server.pipeline.tag(f"to {name}")["entities"]] == [(name, "BAY")]


def test_with_a_token_and_models_it_asks_the_drawn_list_and_plots_the_answers(pipeline, trained_model, visit):
    pipeline.settings["tagger"] |= {"top_k": 1, "explore": 0.5}
    pipeline.import_model(trained_model)
    pipeline.import_model(trained_model)
    server = Server(pipeline, "tagger,archiver", host="0.0.0.0", token="hunter2")
    server.process.wait_for_log("tagging with model")
    result = pipeline.tag(" ".join(["Ada flew to Oslo today"] * 20))
    drawn = [entity["ask"]["types"][0]["type"] for entity in result["entities"]]
    assert drawn != [entity["type"] for entity in result["entities"]]
    on_top_lists = sum(entity["ask"]["policy"] == "top" for entity in result["entities"])

    page = visit(f"{server.origin}/#review", http_credentials={"username": "any", "password": "hunter2"})
    expect(page.locator("#review-card")).to_be_visible()
    for _ in drawn:
        page.keyboard.press("1")
    assert [answer["type"] for answer in answers(server, result, len(drawn))] == drawn

    page.get_by_role("link", name="Learning").click()
    share = f"v2: Accepted, 100.0% ({on_top_lists} of {on_top_lists})"
    expect(page.locator("#acceptance-plot circle")).to_have_text([share])
    [card] = trained_model.glob("versions/*/card.json")
    fit = json.loads(card.read_text())["gate"]["fit"]
    points = page.locator("#history-plot .series-1 circle")
    expect(points).to_have_text([f"v{number}: List fit, {fit:.1f}%" for number in [1, 2]])
    assert "F1" not in page.locator("#history-plot").text_content() + page.locator("#versions").text_content()
    assert [row[0].endswith("served") for row in rows(page.locator("#versions"))] == [True, False]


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

    names = ["F1 on the gold file", "List fit", "Teacher fit"]
    expect(page.locator("#history-plot .legend li")).to_have_text(names)
    assert [line.locator("circle").all_text_contents() for line in page.locator("#history-plot g").all()] == [
        ["v2: F1 on the gold file, 23.0%"],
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
            for name in ["Live", "Try", "Learning", "Names", "Review"]:
                page.get_by_role("link", name=name).click()
                expect(page.locator(f"#page-{name.lower()}")).to_be_visible()
                assert page.evaluate("document.documentElement.scrollWidth") <= 360, name
            page.get_by_role("link", name="Live").click()
            page.get_by_role("button", name="Pause").click()
            page.locator("#feed mark").first.click()
            expect(page.locator("#review-card")).to_be_visible()
            with page.expect_response("**/v1/feedback") as sent:
                page.keyboard.press("1")
            assert sent.value.status == 202
            demo.send_signal(signal.SIGINT)
            output, _ = demo.communicate(timeout=TIMEOUT)
            assert demo.returncode == 0 and "brokers are down" not in output, output
        finally:
            demo.kill()
    expect(page.locator("#state")).to_contain_text("No connection")
