// Asks the queue's questions, span by span.

import * as answers from "./answers.js";
import { chooseEntry, chooseType } from "./dialogs.js";
import { button, byId, element, hasChanged, name, plural, setOptions, toast } from "./dom.js";
import { Editor } from "./editor.js";
import * as marks from "./marks.js";
import { Hand } from "./queue.js";
import { pipeline, whatToSend } from "./status.js";
import { isSame, overlap, placeOf } from "./text.js";
import { currentUser, needUser } from "./user.js";

const FILTER_PAUSE_MS = 300;
const hand = new Hand("v1/review/next", showQueue);
/** A `result` with the `span` to ask about, if any, and the question's `id` if it is the queue's. */
let current = null;
/** One that the reviewer has chosen, and those whose answers were taken back. They go before the queue's, the last first. */
let chosen = [];
let editor;

const entityAt = (result, span) => [...result.entities, ...(result.suggestions ?? [])].find((one) => isSame(one, span));
const filter = () => Object.fromEntries(new FormData(byId("filter")));

export const shownResults = () => [current, ...hand.questions].filter(Boolean).map(({ result }) => result);

/** `span` may be null, for a text in which to look for missed names. */
export function reviewNow(result, span, isAgain = false) {
  chosen = [...chosen.filter((one) => one.isAgain), { result, span, isAgain }];
  location.hash = "review";
  showQueue();
}

function nextOfTheQueue() {
  for (const { id, result, entity } of hand.questions) {
    const span = [...result.entities, ...(result.suggestions ?? [])].find((one) => one.id === entity);
    const isAnswered = marks.spansOf(result).some((mark) => mark.isOwn && (mark.is_entity ? overlap : isSame)(mark, span));
    if (!isAnswered && !answers.isOnItsWay(id)) return { id, result, span };
  }
  return null;
}

function showQueue() {
  if (byId("review").hidden || document.querySelector("dialog")) return;
  const [before, next] = [current, currentUser() && (chosen.at(-1) ?? nextOfTheQueue())];
  const isSameQuestion = next && before && (next === before || (next.id && next.id === before.id));
  if (!isSameQuestion) current = next;
  byId("review-card").hidden = !current;
  byId("review-empty").hidden = Boolean(current);
  showFacts();
  if (!current || isSameQuestion) return;
  byId("review-place").textContent = placeOf(current.result);
  editor.open(current.result.text, current.span, { isNew: true });
}

function showFacts() {
  const { waiting = 0, topics = [], texts, texts_left_out: isSample } = hand.facts ?? {};
  const count = waiting + hand.questions.length;
  byId("waiting").textContent = count ? `${plural(count, "question")} open` : "";
  Object.assign(byId("left-out"), {
    hidden: !isSample,
    textContent: `The queue draws on ${plural(texts ?? 0, "recent text")}. Older ones, and any that came too fast, are left out.`,
  });
  const { type, topic } = byId("filter").elements;
  const options = (values, own) => [["", "Any"], ...[...new Set([...values, own].filter(Boolean))].map((value) => [value, value])];
  setOptions(type, options(pipeline.types, type.value), "");
  setOptions(topic, options(topics, topic.value), "");
  if (!current && hasChanged("review-empty", [currentUser(), hand.facts, filter(), isFetching()])) byId("review-empty").replaceChildren(...whyEmpty());
}

/** A question that is held but not shown has an answer on its way. */
const isFetching = () => !hand.facts || hand.isBehind || hand.questions.length > 0;

function whyEmpty() {
  if (!currentUser()) return [element("p", {}, "Each answer carries its reviewer's name."), button("Give your name", show)];
  if (isFetching()) return ["Fetching questions…"];
  if (hand.facts.texts === 0) return whatToSend();
  if (hand.facts.topics.length === 0) return ["Results come without their texts (tagger.include_text), so they cannot be reviewed."];
  if (Object.values(filter()).some(Boolean)) return ["No open question fits the filter."];
  return ["Nothing to review: all is settled, or with a colleague. New texts join the queue as they are tagged."];
}

/** For the span in question, which the reviewer may have moved. */
function offer() {
  const [question, span] = [current, editor.span];
  const { result } = question;
  const close = () => (chosen = chosen.filter((one) => one !== question));
  const leave = () => {
    close();
    if (question.id) hand.finish(question.id, "skipped");
    showQueue();
  };
  const skip = ["S", question.id ? "Skip" : "To the queue", leave];
  if (!span) return editor.offer(["Was a name missed? Click its words."], [], null, [["M", "Type its words", () => editor.find()], skip]);

  const entity = entityAt(result, span);
  const title = () => ["What is “", name(result.text.slice(...span.utf16)), "”?"];
  // An answer elsewhere in the text leaves the question open.
  const settles = question.span && overlap(span, question.span);
  const answer = (said) => {
    const askAgain = () => reviewNow(result, settles ? question.span : span, true);
    const isDone = settles && (isSame(span, question.span) || said.answer !== "not_entity");
    if (isDone) close();
    answers.give({ result, span, entity, said, question: isDone ? question.id : undefined, askAgain });
    if (!isDone) editor.open(result.text, question.span, { isNew: true });
    showQueue();
  };
  const pick = (type, more) => type && answer({ answer: "pick", type, ...more });
  const link = async () => {
    const entry = await chooseEntry(["Which entry is “", name(editor.words()), "”?"], editor.words(), entity?.type);
    pick(entry?.type, { kb_id: entry?.id });
  };
  // `ask`, and never `candidates`: the trainer weighs an answer by the chance that its list had.
  const likely = marks.spansOf(result).filter((other) => other.type && overlap(other, span)).map(({ type }) => type);
  const types = entity?.ask.types.map(({ type }) => type) ?? [...new Set([...likely, ...pipeline.types])].slice(0, 9);
  editor.offer(title(), types, pick, [
    entity && ["N", "None of these", () => answer({ answer: "none" })],
    entity && ["X", "Not an entity", () => answer({ answer: "not_entity" })],
    ["T", "Another type", async () => pick(await chooseType(title(), pipeline.types))],
    ["I", "Set its id", link],
    isSame(span, question.span) && skip,
  ]);
}

export function handleKey(event) {
  const command = { u: answers.undo, a: answers.makeRule }[event.key?.toLowerCase()];
  command?.();
  return Boolean(command) || (Boolean(current) && editor.handleKey(event));
}

export const refresh = () => hand.refresh();

export async function show() {
  current = null;
  showQueue();
  if (currentUser() || !(await needUser())) return;
  showQueue();
  hand.refresh().catch(() => {});
}

export function clear() {
  hand.clear();
  [current, chosen] = [null, []];
  ["review-text", "question"].forEach((id) => byId(id).replaceChildren());
  hasChanged(byId("review-text"), null);
  showQueue();
}

export function start() {
  const parts = { text: byId("review-text"), question: byId("question"), choices: byId("choices"), others: byId("other-choices") };
  editor = new Editor(parts, () => (current ? marks.spansOf(current.result) : []), offer);
  marks.onChange(() => current && editor.redraw());
  answers.onArrival((id) => hand.finish(id, "answered"));
  let timer;
  byId("filter").addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(() => hand.setFilter(filter()).catch((error) => toast(error.message, true)), FILTER_PAUSE_MS);
  });
  // Or the keys that answer would go on changing the filter.
  byId("filter").addEventListener("change", ({ target }) => target.matches("select:not(:focus-visible)") && target.blur());
  byId("filter").addEventListener("submit", (event) => (event.preventDefault(), document.activeElement.blur()));
}
