// Switches between the pages, and keeps them fed.

import * as activity from "./activity.js";
import * as answers from "./answers.js";
import { get, repeat } from "./api.js";
import * as audit from "./audit.js";
import { byId, isCommand, toast } from "./dom.js";
import * as learning from "./learning.js";
import * as live from "./live.js";
import * as marks from "./marks.js";
import * as names from "./names.js";
import * as review from "./review.js";
import * as rules from "./rules.js";
import * as status from "./status.js";
import * as trial from "./try.js";
import * as user from "./user.js";

/** Each may have `start`, `show`, `refresh`, `clear`, `handleKey` and `shownResults`. */
const PAGES = { live, review, audit, names, rules, learning, activity, try: trial };
const [FEED_MS, PAGE_MS] = [1000, 2000];
let position = { next: 0 };

const pageName = () => (Object.hasOwn(PAGES, location.hash.slice(1)) ? location.hash.slice(1) : "live");

/** The header says so if there is no connection. */
const refreshPage = () => PAGES[pageName()].refresh?.().catch((error) => error.status && toast(error.message, true));

function showPage() {
  for (const page of Object.keys(PAGES)) {
    const [link, isShown] = [document.querySelector(`nav [href="#${page}"]`), page === pageName()];
    byId(page).hidden = !isShown;
    link.ariaCurrent = isShown ? "page" : null;
    if (isShown) link.parentElement.scrollLeft = link.offsetLeft - link.parentElement.clientWidth / 2;
  }
  scrollTo(0, 0);
  PAGES[pageName()].show?.();
  refreshPage();
}

async function follow() {
  const epoch = position.epoch == null ? "" : `&epoch=${position.epoch}`;
  const [before, page] = [position, await get(`v1/results?after=${position.next}${epoch}`)];
  position = page;
  if (page.erasures > before.erasures) {
    // The page cannot tell which of its texts were forgotten, so it asks for all again.
    position = { next: 0, erasures: page.erasures };
    [answers, marks, ...Object.values(PAGES)].forEach((part) => part.clear?.());
    return;
  }
  // A process that has just started has yet to read them.
  position.erasures = Math.max(page.erasures, before.erasures ?? 0);
  live.add(page.results, page.epoch);
  await marks.refresh(PAGES[pageName()].shownResults?.() ?? []);
}

[user, answers, ...Object.values(PAGES)].forEach((part) => part.start?.());
addEventListener("hashchange", showPage);
document.addEventListener("keydown", (event) => {
  if (isCommand(event) && !document.querySelector("dialog") && PAGES[pageName()].handleKey?.(event)) event.preventDefault();
});
// First, since it says whether a proxy knows the user.
await status.refresh();
showPage();
repeat(PAGE_MS, status.refresh);
repeat(FEED_MS, () => follow().catch(() => {}));
setTimeout(() => repeat(PAGE_MS, refreshPage), PAGE_MS);
