// Switches between the pages, and keeps them fed.

import * as answers from "./answers.js";
import { get, repeat } from "./api.js";
import { byId, hueOf, toast } from "./dom.js";
import * as learning from "./learning.js";
import * as live from "./live.js";
import * as names from "./names.js";
import * as review from "./review.js";
import * as trial from "./try.js";

const PAGES = { live, review, try: trial, learning, names };
const [FEED_MS, STORES_MS] = [1000, 5000];
let cursor = 0;
let knownErasures = 0;

const currentPage = () => (Object.hasOwn(PAGES, location.hash.slice(1)) ? location.hash.slice(1) : "live");
const refreshPage = () => PAGES[currentPage()].refresh?.().catch((error) => toast(error.message, true));

function showPage() {
  for (const page of Object.keys(PAGES)) {
    const isShown = page === currentPage();
    byId(`page-${page}`).hidden = !isShown;
    document.querySelector(`nav [href="#${page}"]`).ariaCurrent = isShown ? "page" : null;
  }
  PAGES[currentPage()].show?.();
  refreshPage();
}

function showState(textContent, kind) {
  Object.assign(byId("state"), { textContent, className: `state ${kind}` });
}

async function follow() {
  const status = await get("v1/status");
  const waiting = status.waiting_for.join(", ");
  showState(waiting ? `Waiting for: ${waiting}` : "Running", waiting ? "waiting" : "ready");
  // In this order first, so that a type has the same colour on every visit.
  status.types.forEach(hueOf);
  answers.setTypes(status.types);
  live.showStatus(status);
  const { results, next, erasures } = await get(`v1/results?after=${cursor}`);
  if (erasures !== knownErasures) {
    // The page cannot tell which of its texts were forgotten, so it asks for all again.
    [knownErasures, cursor] = [erasures, 0];
    [answers, live, review].forEach((part) => part.clear());
    return;
  }
  cursor = next;
  live.add(results);
  review.add(results);
}

[answers, live, review, trial].forEach((part) => part.start());
addEventListener("hashchange", showPage);
showPage();
repeat(FEED_MS, () => follow().catch((error) => showState(`No connection: ${error.message}`, "lost")));
repeat(STORES_MS, refreshPage);
