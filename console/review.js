// The queue of texts to answer on, span by span.

import { chooseType, give, typeButtons } from "./answers.js";
import { byId, isCommand, keyButton, name } from "./dom.js";
import { markedText, placeOf } from "./text.js";

const LONGEST_QUEUE = 200;
const REMEMBERED_IDS = 500;
const REVIEWED_KEY = "spanstream.reviewed";
/** Newest first, so that answers are about the newest model. */
let queue = [];
/** A result, and the place among its spans. */
let current;
/** By key. */
let commands = {};
let reviewed = JSON.parse(localStorage.getItem(REVIEWED_KEY) ?? "[]");

const spansOf = (result) => [...result.entities, ...(result.suggestions ?? [])].sort((a, b) => a.start - b.start);

export function add(results) {
  const known = new Set([...reviewed, current?.result.id, ...queue.map(({ result }) => result.id)]);
  // An answer on a result without its text could not be learned from.
  const fresh = results.filter((result) => !known.has(result.id) && result.text?.trim());
  queue = [...fresh.reverse().map((result) => ({ result, at: 0 })), ...queue].slice(0, LONGEST_QUEUE);
  if (current) showLength();
  else moveTo(queue.shift());
}

export function clear() {
  queue = [];
  ["review-text", "question"].forEach((id) => byId(id).replaceChildren());
  moveTo(undefined);
}

export function reviewNow(result, entity) {
  const at = spansOf(result).findIndex(({ id }) => id === entity.id);
  if (at < 0) return;
  returnTo({ result, at });
  location.hash = "review";
}

function returnTo(place) {
  queue = [current, ...queue].filter((other) => other && other.result.id !== place.result.id);
  moveTo(place);
}

function advance() {
  const { result, at } = current;
  if (at + 1 < spansOf(result).length) return moveTo({ result, at: at + 1 });
  reviewed = [...reviewed, result.id].slice(-REMEMBERED_IDS);
  localStorage.setItem(REVIEWED_KEY, JSON.stringify(reviewed));
  moveTo(queue.shift());
}

function showLength() {
  const length = queue.length + (current ? 1 : 0);
  Object.assign(byId("queue-length"), { textContent: length, hidden: length === 0 });
}

function moveTo(place) {
  [current, commands] = [place, {}];
  byId("review-empty").hidden = Boolean(place);
  byId("review-card").hidden = !place;
  showLength();
  if (place) ask(place);
}

function ask(place) {
  const { result, at } = place;
  const spans = spansOf(result);
  const span = spans[at];
  const answer = (answer, type) => {
    give(result, span, { entity: span.id, answer, type }, () => returnTo(place));
    advance();
  };
  const pick = (type) => answer("pick", type);
  const question = () => ["What is “", name(span.text), "”?"];
  // `ask`, and never `candidates`: the trainer weighs an answer by the chance that its list had.
  const types = span?.ask.types.map(({ type }) => type) ?? [];
  const others = !span
    ? [["S", "Next text", advance]]
    : [
        ["N", "None of these", () => answer("none")],
        ["X", "Not an entity", () => answer("not_entity")],
        ["T", "Another type", () => chooseType(question(), pick)],
        ["S", "Skip", advance],
      ];
  types.slice(0, 9).forEach((type, index) => (commands[index + 1] = () => pick(type)));
  others.forEach(([key, , command]) => (commands[key.toLowerCase()] = command));
  commands.arrowright = advance;

  byId("review-place").textContent = placeOf(result) + (span ? `  ·  span ${at + 1} of ${spans.length}` : "");
  byId("review-text").replaceChildren(markedText(result, { asked: span }));
  byId("review-text").querySelector(".asked")?.scrollIntoView({ block: "nearest" });
  byId("question").replaceChildren(...(span ? question() : ["Nothing was found here. Was anything missed?"]));
  byId("choices").replaceChildren(...typeButtons(types, pick));
  byId("other-choices").replaceChildren(...others.map(([key, label, onclick]) => keyButton(key, label, { onclick })));
}

export function start() {
  document.addEventListener("keydown", (event) => {
    const command = commands[event.key?.toLowerCase()];
    if (!command || !isCommand(event) || byId("page-review").hidden || byId("chooser").open) return;
    event.preventDefault();
    command();
  });
}
