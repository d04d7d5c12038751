// Tags what is typed, as it is typed.

import { post } from "./api.js";
import { byId, element, empty, name, table, typeLabel } from "./dom.js";
import { markedText } from "./text.js";

const PAUSE_MS = 250;
const ORIGINS = { kb: "the list", model: "the model", both: "list and model", feedback: "a correction" };
const percent = (score) => element("span", { class: "meta" }, `${Math.round(100 * score)}%`);
const COLUMNS = [
  ["Entity", (entity) => name(entity.text)],
  ["Candidates", (entity) => entity.candidates.map(({ type, score }) => [typeLabel(type), percent(score)])],
  ["Found by", (entity) => ORIGINS[entity.origin] ?? entity.origin],
  ["Ids", (entity) => entity.kb_ids.join(", ")],
];

function describe(result) {
  const entities = result.entities.length ? table(COLUMNS, result.entities) : empty("No entities were found.");
  return [element("div", { class: "card" }, markedText(result)), entities];
}

async function tag() {
  const text = byId("try-text").value;
  const parts = text.trim() ? await post("v1/tag", { text }).then(describe, (error) => [empty(error.message)]) : [];
  // A slow answer must not replace that for a later text.
  if (text === byId("try-text").value) byId("try-result").replaceChildren(...parts);
}

export function start() {
  let timer;
  byId("try-text").addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(tag, PAUSE_MS);
  });
}
