// Has randomly drawn texts checked in full.

import * as accuracy from "./accuracy.js";
import { post } from "./api.js";
import { chooseType } from "./dialogs.js";
import { button, byId, element, hasChanged, name, plural, toast } from "./dom.js";
import { Editor } from "./editor.js";
import { withMark } from "./marks.js";
import { Hand } from "./queue.js";
import { pipeline, whatToSend } from "./status.js";
import { isSame, overlap, placeOf } from "./text.js";
import { currentUser, needUser } from "./user.js";

const DRAFT_KEY = "spanstream.audit";
const hand = new Hand("v1/audit/next", showQueue);
/** A question with its `spans` as they now stand, and their `history`. */
let current = null;
let lastChecked = null;
let editor;

const bare = ({ start, end, utf16, type }) => ({ start, end, utf16, type, origin: "feedback" });

function showQueue() {
  if (byId("audit").hidden) return;
  const [next] = hand.questions;
  // Work on a text is never thrown away, even if another has taken it meanwhile.
  if (!current?.history.length && !current?.isReopened && next?.id !== current?.id) open(next && begin(next));
  const count = (hand.facts?.waiting ?? 0) + hand.questions.length;
  byId("audit-waiting").textContent = count ? `${plural(count, "text")} to check` : "";
  if (!current && hasChanged("audit-empty", [currentUser(), hand.facts, hand.isBehind])) byId("audit-empty").replaceChildren(...whyEmpty());
}

function begin(question) {
  const draft = JSON.parse(localStorage.getItem(DRAFT_KEY));
  const spans = draft?.id === question.id ? draft.spans : question.result.entities.map((entity) => ({ ...bare(entity), origin: entity.origin, score: entity.score }));
  return { ...question, spans, history: [] };
}

function open(question) {
  current = question ?? null;
  byId("audit-card").hidden = !current;
  byId("audit-empty").hidden = Boolean(current);
  if (!current) return;
  byId("audit-place").textContent = placeOf(current.result);
  editor.open(current.result.text, null, { isNew: true });
}

function whyEmpty() {
  if (!currentUser()) return [element("p", {}, "Each audit carries its reviewer's name."), button("Give your name", show)];
  if (!hand.facts || hand.isBehind) return ["Fetching a text…"];
  if (hand.facts.texts === 0) return whatToSend();
  return ["No text is left to check. One new text in twenty is kept from training for this."];
}

function setSpans(spans) {
  current.spans = spans;
  localStorage.setItem(DRAFT_KEY, JSON.stringify({ id: current.id, spans }));
  editor.open(current.result.text, null, { isNew: true });
}

function edit(spans) {
  if (current.isSending) return;
  current.history.push(current.spans);
  setSpans(spans);
}

const unlessSending = (command) => () => current.isSending || command();

function offer() {
  const { span } = editor;
  current.isRead ||= editor.isAtTheEnd();
  if (!span) {
    return editor.offer([`Are these all the names? ${current.spans.length.toLocaleString()} marked.`], [], null, [
      current.isRead ? ["D", "Done: all is right", submit] : ["D", "Read on", () => editor.turnThePage()],
      ["J", "Next mark", () => editor.handleKey({ key: "j" })],
      ["M", "Find words", () => editor.find()],
      current.history.length ? ["U", "Undo", unlessSending(() => setSpans(current.history.pop()))] : lastChecked && ["U", "Last text", unlessSending(reopen)],
      ["S", "Cannot judge", unlessSending(() => finish(current, "skipped"))],
    ]);
  }
  const title = () => ["What is “", name(editor.words()), "”?"];
  const pick = (type) => type && edit(withMark(current.spans, { ...bare({ ...span, type }), is_entity: true }));
  const types = [...new Set([...pipeline.types, ...current.spans.map(({ type }) => type)])];
  editor.offer(title(), types.slice(0, 9), pick, [
    current.spans.some((other) => isSame(other, span)) && ["X", "Not an entity", () => edit(current.spans.filter((other) => !overlap(other, span)))],
    ["T", "Another type", async () => pick(await chooseType(title(), types))],
  ]);
}

async function submit() {
  const checked = current;
  if (checked.isSending) return;
  checked.isSending = true;
  try {
    const entities = checked.spans.map(({ start, end, type }) => ({ start, end, type }));
    await post("v1/audit", { user: currentUser(), result: checked.result.id, entities });
  } catch (error) {
    return toast(`The audit was not saved: ${error.message}`, true);
  } finally {
    checked.isSending = false;
  }
  lastChecked = checked;
  finish(checked, "answered");
  accuracy.refresh().catch(() => {});
}

function finish(question, how) {
  if (question === current) open(null);
  hand.finish(question.id, how);
}

function reopen() {
  open({ ...lastChecked, history: [], isReopened: true });
  lastChecked = null;
}

export const handleKey = (event) => Boolean(current) && editor.handleKey(event);

export function refresh() {
  // It can take long, and must not hold up the questions.
  accuracy.refresh().catch(() => {});
  return hand.refresh();
}

export async function show() {
  showQueue();
  if (!currentUser() && (await needUser())) hand.refresh().catch(() => {});
}

export function clear() {
  hand.clear();
  lastChecked = null;
  open(null);
  ["audit-text", "audit-question"].forEach((id) => byId(id).replaceChildren());
  hasChanged(byId("audit-text"), null);
}

export function start() {
  const [text, question, choices, others] = ["text", "question", "choices", "other-choices"].map((part) => byId(`audit-${part}`));
  editor = new Editor({ text, question, choices, others }, () => current?.spans ?? [], offer);
  text.addEventListener("scroll", () => {
    // The button under the pointer now means something else.
    if (current && !current.isRead && !editor.span && editor.isAtTheEnd()) editor.open(current.result.text, null, { isNew: true });
  });
  accuracy.start();
}
