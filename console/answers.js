// Sends answers, keeps them for undoing, and asks which type a span has.

import { post } from "./api.js";
import { byId, element, hueOf, isCommand, keyButton, name, toast, typeLabel } from "./dom.js";
import { amend, selectedSpan } from "./text.js";

const SHOWN_ANSWERS = 6;
const USER_KEY = "spanstream.user";
const WORDS = { none: "none of these", not_entity: "not an entity" };
const given = [];
let knownTypes = [];
let onChoice;
let sending = Promise.resolve();

export function setTypes(types) {
  knownTypes = types;
}

/** One at a time, so that an undo cannot overtake its answer. Resolves to whether it arrived. */
function send(answer) {
  const id = `console-${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;
  sending = sending.then(() => post("v1/feedback", { id, ...answer })).then(
    () => true,
    (error) => (toast(`The answer was not sent: ${error.message}`, true), false),
  );
  return sending;
}

/** `onUndo` is called if it is taken back, or never arrives. */
export async function give(result, span, answer, onUndo) {
  const user = byId("user").value.trim() || undefined;
  const unmark = amend(result, span, answer.type);
  const entry = { answer: { user, ...answer }, text: span.text, withdraw: () => (unmark(), onUndo?.()) };
  given.push(entry);
  show();
  const hasArrived = await send(entry.answer);
  if (!hasArrived && given.includes(entry)) {
    given.splice(given.indexOf(entry), 1);
    entry.withdraw();
    show();
  }
  return hasArrived;
}

async function undo() {
  const entry = given.pop();
  if (!entry) return;
  entry.withdraw();
  show();
  if (await send({ ...entry.answer, answer: "retract", type: undefined })) toast(["Took back “", name(entry.text), "”"]);
  else given.push(entry);
  show();
}

function show() {
  const row = ({ answer: { answer, type }, text }) => {
    const verdict = type ? [answer === "missed" ? "missed " : "", typeLabel(type)] : WORDS[answer];
    return element("li", {}, name(text), element("span", { class: "meta" }, verdict));
  };
  byId("answer-list").replaceChildren(...given.slice(-SHOWN_ANSWERS).reverse().map(row));
  byId("answered").hidden = given.length === 0;
}

/** The answers stand, but can no longer be undone here. */
export function clear() {
  given.length = 0;
  show();
  byId("chooser").close();
  byId("chooser-title").replaceChildren();
}

/** The first nine have a key each. */
export const typeButtons = (types, choose) =>
  types.map((type, at) =>
    keyButton(at < 9 ? `${at + 1}` : null, name(type), { "--hue": hueOf(type), onclick: () => choose(type) }),
  );

export function chooseType(title, choose) {
  onChoice = (type) => {
    byId("chooser").close();
    choose(type);
  };
  byId("chooser-title").replaceChildren(...title);
  byId("chooser-types").replaceChildren(...typeButtons(knownTypes.slice(0, 9), onChoice));
  byId("all-types").replaceChildren(...knownTypes.map((value) => element("option", { value })));
  byId("chooser-form").reset();
  byId("chooser").showModal();
}

const canAnswer = () => !byId("chooser").open && !(byId("page-live").hidden && byId("page-review").hidden);

function reportSelection() {
  const selected = canAnswer() && selectedSpan();
  if (!selected) return;
  const { result, span } = selected;
  // Or the click that cancels would ask again.
  getSelection().removeAllRanges();
  chooseType(["Report “", name(span.text), "” as missed. What type is it?"], async (type) => {
    const answer = { result: result.id, answer: "missed", start: span.start, end: span.end, type };
    if (await give(result, span, answer)) toast(["Reported as ", name(type), ". U takes it back."]);
  });
}

export function start() {
  byId("user").value = localStorage.getItem(USER_KEY) ?? "";
  byId("user").addEventListener("input", (event) => localStorage.setItem(USER_KEY, event.target.value));
  byId("user").addEventListener("keydown", (event) => event.key === "Enter" && event.target.blur());
  byId("undo").addEventListener("click", undo);
  byId("chooser-cancel").addEventListener("click", () => byId("chooser").close());
  byId("chooser").addEventListener("keydown", (event) => {
    // The focus stays here for a frame after it has closed, and a quick key is then meant for the page.
    if (!byId("chooser").open) return;
    event.stopPropagation();
    if (isCommand(event) && /^[1-9]$/.test(event.key)) byId("chooser-types").children[event.key - 1]?.click();
  });
  byId("chooser-form").addEventListener("submit", (event) => {
    event.preventDefault();
    const type = byId("chooser-input").value.trim();
    if (type) onChoice(type);
  });
  document.addEventListener("keydown", (event) => {
    if (event.key?.toLowerCase() === "u" && isCommand(event) && canAnswer()) undo();
  });
  // After the click that follows, which must still see the selection.
  document.addEventListener("mouseup", () => setTimeout(reportSelection));
  document.addEventListener("touchend", () => setTimeout(reportSelection));
  document.addEventListener("keyup", (event) => event.key === "Shift" && reportSelection());
}
