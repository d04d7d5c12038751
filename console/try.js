// Tags what is typed, as it is typed.

import { post } from "./api.js";
import { byId, element, empty, name, table, typeLabel } from "./dom.js";
import { markedText, ORIGINS } from "./text.js";

const PAUSE_MS = 250;
const percent = (score) => element("span", { class: "meta" }, `${Math.round(100 * score)}%`);
const candidate = ({ type, score }) => element("span", { class: "candidate" }, typeLabel(type), percent(score));
const COLUMNS = [
  ["Entity", (entity) => name(entity.text)],
  ["Candidates", (entity) => entity.candidates.map(candidate), "prose"],
  ["Found by", (entity) => ORIGINS[entity.origin] ?? entity.origin, "whole detail"],
  ["Ids", (entity) => entity.kb_ids.join(", "), "ids detail"],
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

export const show = () => byId("try-text").focus();

export function start() {
  let timer;
  byId("try-text").addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(tag, PAUSE_MS);
  });
}
