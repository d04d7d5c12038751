// Delivers answers in order, and keeps them through an outage and a reload. A repeat is ignored, as each has an id.

import { post } from "./api.js";
import { plural } from "./dom.js";
import { setUnsentAnswers } from "./status.js";

const PREFIX = "spanstream.outbox.";
const RETRY_MS = 1000;
/** No retry would mend these. */
const REFUSALS = [400, 413, 415];
const waiting = [];
let onOutcome;
let lastTime = 0;

/** `entry` has the `record` to send, and holds no text. */
export function send(entry) {
  lastTime = Math.max(lastTime + 1, Date.now());
  const key = `${PREFIX}${lastTime}.${entry.record.id}`;
  localStorage.setItem(key, JSON.stringify(entry));
  if (waiting.push({ key, entry }) === 1) deliver();
}

async function deliver() {
  while (waiting.length) {
    const { key, entry } = waiting[0];
    const error = await post("v1/feedback", entry.record).then(() => null, (error) => error);
    if (error && !REFUSALS.includes(error.status)) {
      setUnsentAnswers(`${plural(waiting.length, "answer")} ${waiting.length === 1 ? "is" : "are"} not sent yet, and will be tried again: ${error.message}.`);
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      continue;
    }
    localStorage.removeItem(key);
    onOutcome(entry, error);
    waiting.shift();
  }
  setUnsentAnswers(null);
}

/** Returns the entries that an earlier visit has left. `listener` hears of each entry, with the error if it is refused. */
export function start(listener) {
  onOutcome = listener;
  const keys = Object.keys(localStorage).filter((key) => key.startsWith(PREFIX)).sort();
  waiting.push(...keys.map((key) => ({ key, entry: JSON.parse(localStorage.getItem(key)) })));
  if (waiting.length) deliver();
  return waiting.map(({ entry }) => entry);
}
