// The latest texts with their entities.

import { button, byId, element, hasChanged, hueOf, meta, name, typeLabel } from "./dom.js";
import * as marks from "./marks.js";
import { reviewNow } from "./review.js";
import { hasSelection, selectedSpan } from "./spans.js";
import { pipeline, whatToSend } from "./status.js";
import { drawText, placeOf } from "./text.js";

const SHOWN_TEXTS = 40;
const SHOWN_TYPES = 8;
const SELECTION_PAUSE_MS = 200;
/** Oldest first. Each has its `result` and its nodes. */
let shown = [];
let waiting = [];
/** That of the process whose results are shown, and of the one whose results wait. */
let [shownEpoch, waitingEpoch] = [];
let isPaused = false;

export const shownResults = () => shown.map(({ result }) => result);

export function add(results, epoch) {
  // Another process sends the latest again, and only it knows how they are ordered.
  if (epoch !== waitingEpoch) [waiting, waitingEpoch] = [[], epoch];
  waiting = [...waiting, ...results].slice(-SHOWN_TEXTS);
  // Texts hold still under the pointer, or no word could be selected on a busy stream.
  const feed = byId("feed");
  const isInUse = (matchMedia("(hover: hover)").matches && feed.matches(":hover")) || hasSelection(feed) || feed.querySelector(":focus-visible");
  const isHeld = isPaused || isInUse;
  showHeld(isHeld ? waiting.filter(({ id }) => !shown.some(({ result }) => result.id === id)).length : 0);
  if (!isHeld && waiting.length) showWaiting();
  byId("feed-empty").hidden = shown.length > 0;
  if (!shown.length && hasChanged("feed-empty", pipeline.input)) byId("feed-empty").replaceChildren(...whatToSend());
}

function showWaiting() {
  const known = new Map(shown.map((item) => [item.result.id, item]));
  const fresh = waiting.splice(0).map((result) => known.get(result.id) ?? itemOf(result));
  const kept = shownEpoch === waitingEpoch ? shown : [];
  [shown, shownEpoch] = [[...new Set([...kept, ...fresh])].slice(-SHOWN_TEXTS), waitingEpoch];
  byId("feed").replaceChildren(...shown.map(({ node }) => node).reverse());
  redraw();
}

function itemOf(result) {
  const item = { result, text: element("p", { class: "text", dir: "auto", tabindex: result.text?.length > 500 ? 0 : null }) };
  const open = () => {
    reviewNow(result, item.selected);
    getSelection().removeAllRanges();
  };
  // An answer on a result without its text could not be used.
  item.open = result.text?.trim() ? button("Open", open, { onmousedown: (event) => event.preventDefault() }) : null;
  item.node = element("li", {}, item.text, element("div", { class: "footer" }, meta(placeOf(result)), item.open));
  return item;
}

function redraw() {
  for (const { result, text, open } of shown) {
    const [spans, onEntity] = [marks.spansOf(result), open && ((span) => reviewNow(result, span))];
    if (!hasSelection(text) && hasChanged(text, spans)) drawText(text, result.text, spans, { onEntity });
  }
  showTypes();
}

/** A selection does nothing by itself, since it may be one to copy. */
function offerSelection() {
  for (const item of shown.filter(({ open }) => open)) {
    item.selected = selectedSpan(item.text, item.result.text, pipeline.max_span_words);
    item.open.replaceChildren(...(item.selected ? ["Report “", name(item.result.text.slice(...item.selected.utf16)), "”"] : ["Open"]));
    item.open.classList.toggle("primary", Boolean(item.selected));
  }
}

export function clear() {
  [shown, waiting] = [[], []];
  byId("feed").replaceChildren();
  showTypes();
}

function showHeld(count) {
  const texts = count === 1 ? "1 new text" : `${count}${count === SHOWN_TEXTS ? "+" : ""} new texts`;
  Object.assign(byId("held"), { textContent: isPaused ? texts : `${texts}, held while you point`, hidden: count === 0 });
}

function showTypes() {
  const counts = new Map();
  for (const { type } of shownResults().flatMap(marks.spansOf)) if (type) counts.set(type, (counts.get(type) ?? 0) + 1);
  const sorted = [...counts].sort((a, b) => b[1] - a[1]).slice(0, SHOWN_TYPES);
  const row = ([type, count]) => {
    const bar = element("span", { class: "bar", "--share": `${(100 * count) / sorted[0][1]}%` });
    return element("li", { "--hue": hueOf(type) }, typeLabel(type), bar, element("span", {}, count));
  };
  byId("type-counts").replaceChildren(...sorted.map(row));
}

export function start() {
  byId("pause").addEventListener("click", (event) => {
    isPaused = !isPaused;
    event.target.textContent = isPaused ? "Resume" : "Pause";
    add([], waitingEpoch);
  });
  byId("feed").addEventListener("mouseleave", () => setTimeout(add, 0, [], waitingEpoch));
  marks.onChange(redraw);
  let timer;
  document.addEventListener("selectionchange", () => {
    clearTimeout(timer);
    timer = setTimeout(offerSelection, SELECTION_PAUSE_MS);
  });
}
