// One's own answers: giving them, listing them, taking them back, and making a rule of the last.

import { get, post } from "./api.js";
import { confirm } from "./dialogs.js";
import { changeList } from "./diff.js";
import { byId, element, keyButton, meta, name, plural, toast } from "./dom.js";
import { READING_MS } from "./editor.js";
import * as marks from "./marks.js";
import * as outbox from "./outbox.js";
import { verdictOf } from "./rules.js";
import { pipeline } from "./status.js";
import { isSame } from "./text.js";
import { currentUser } from "./user.js";

const SHOWN_ANSWERS = 6;
/** By then a trainer has made a rule of an answer, if one is running. */
const RULE_DELAY_MS = 8000;
/** Each has its `entry` in the outbox, its `words`, and `askAgain`. */
let given = [];
/** The ids of the questions whose answers are on their way. */
const unsent = new Map();
const listeners = [];
let lastUndo = -Infinity;

export const isOnItsWay = (questionId) => [...unsent.values()].includes(questionId);

/** `listener` is given the id of each question whose answer the broker has. */
export const onArrival = (listener) => listeners.push(listener);

function send(resultId, record, mark, question) {
  const id = `console-${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;
  const entry = { resultId, record: { ...record, id }, mark, question };
  unsent.set(id, question);
  outbox.send(entry);
  marks.addOwn(entry);
  return entry;
}

/** `said` has the `answer`, and any `type` and `kb_id`. Without an `entity`, it is a missed name. */
export function give({ result, span, entity, said, question, askAgain }) {
  const shown = entity?.ask.types.map(({ type }) => type).sort();
  const place = entity ? { entity: entity.id } : { result: result.id, start: span.start, end: span.end, answer: "missed" };
  const next = said.answer === "none" ? entity.candidates.find(({ type }) => !shown.includes(type))?.type : null;
  const mark = { ...span, type: said.type ?? next, kb_id: said.kb_id, is_entity: said.answer !== "not_entity" };
  const entry = send(result.id, { user: currentUser(), ...said, ...place }, mark, question);
  given.push({ entry, said: { ...said, shown }, words: result.text.slice(...span.utf16), askAgain });
  show();
}

function settle(entry, error) {
  unsent.delete(entry.record.id);
  marks.settleOwn(entry, !error);
  const answer = given.find((one) => one.entry === entry);
  if (error) {
    toast(`The answer was refused: ${error.message}`, true);
    given = given.filter((one) => one !== answer);
    answer?.askAgain();
  } else if (entry.question) listeners.forEach((listener) => listener(entry.question));
  show();
}

export function undo() {
  // Or a double tap would take back two.
  const answer = performance.now() - lastUndo > READING_MS && given.pop();
  if (!answer) return;
  lastUndo = performance.now();
  const { resultId, mark, record: { user, entity, result, start, end } } = answer.entry;
  const earlier = given.findLast(({ entry }) => entry.resultId === resultId && isSame(entry.mark, mark));
  // The retraction also takes back any rule, which an equal answer would leave standing.
  send(resultId, { user, entity, result, start, end, answer: "retract" }, mark);
  if (earlier) earlier.entry = send(resultId, earlier.entry.record, earlier.entry.mark);
  toast(["Took back “", name(answer.words), "”"]);
  show();
  answer.askAgain();
}

export async function makeRule() {
  const answer = given.at(-1);
  if (!answer || answer.isRule) return;
  const preview = element("div", {}, meta("Looking at the recent texts…"));
  post("v1/rules/preview", { name: answer.words, ...answer.said }).then(
    (diff) => preview.replaceChildren(...describe(diff)),
    (error) => preview.replaceChildren(meta(`The recent texts cannot be shown: ${error.message}`)),
  );
  const users = pipeline.correction_users > 1 ? element("p", {}, `It holds once ${pipeline.correction_users} people have made it.`) : null;
  if (!(await confirm(["In every text, “", name(answer.words), "” is ", verdictOf(answer.said)], [users, preview], "Make the rule"))) return;
  const { resultId, record, mark } = answer.entry;
  Object.assign(answer, { entry: send(resultId, { ...record, scope: "name" }, mark), isRule: true });
  show();
  setTimeout(() => checkRule(answer).catch(() => {}), RULE_DELAY_MS);
}

function describe({ texts, changed_texts: changed, changes }) {
  const mentions = changes.reduce((sum, change) => sum + change.mentions, 0);
  const summary = mentions
    ? `It would change ${plural(mentions, "mention")} in ${changed} of the last ${plural(texts, "text")}.`
    : `It would change nothing more in the last ${plural(texts, "text")}.`;
  return [element("p", {}, summary), changeList(changes)];
}

async function checkRule(answer) {
  if (!given.includes(answer) || !answer.entry.hasArrived) return;
  const { resultId, mark } = answer.entry;
  const made = (await get("v1/rules")).rules.flatMap(({ answers }) => answers);
  if (made.some(({ result, start }) => result === resultId && start === mark.start)) return;
  toast(["The rule on “", name(answer.words), "” does not hold. It needs a running trainer, and a user who is not set aside."], true);
}

function show() {
  const summary = ({ words, said, isRule, entry }) => [name(words), meta(isRule ? "always " : "", verdictOf(said), entry.hasArrived ? "" : " · sending")];
  byId("answer-list").replaceChildren(...given.slice(-SHOWN_ANSWERS).reverse().map((answer) => element("li", {}, summary(answer))));
  const last = given.at(-1);
  byId("last-answer").hidden = !last;
  if (!last) return byId("last-answer").replaceChildren();
  const always = keyButton("A", "Always", { onclick: makeRule, title: "Make it a rule for this name in every text", disabled: last.isRule ? "" : null });
  byId("last-answer").replaceChildren(element("p", {}, summary(last)), always, keyButton("U", "Undo", { onclick: undo }));
}

/** The answers stand, but can no longer be undone here. */
export function clear() {
  given = [];
  show();
  document.querySelector("dialog")?.dispatchEvent(new Event("cancel"));
}

export function start() {
  for (const entry of outbox.start(settle)) {
    unsent.set(entry.record.id, entry.question);
    marks.addOwn(entry);
  }
}
