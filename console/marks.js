// What is true of each result now: its entities, then everybody's answers and the rules, then one's own latest answers.

import { get } from "./api.js";
import { isSame, overlap } from "./text.js";

/** By result id: the spans that the server says people have decided. */
const decided = new Map();
/** Answers that the server does not show yet, oldest first. Each has a `resultId`, a `record` and a `mark`. */
let own = [];
const listeners = [];

export const onChange = (listener) => listeners.push(listener);
const changed = () => listeners.forEach((listener) => listener());

export async function refresh(results) {
  if (results.length === 0) return;
  const reply = await get(`v1/review/marks?results=${results.map(({ id }) => encodeURIComponent(id))}`);
  const kept = new Set(results.map(({ id }) => id));
  [...decided.keys()].filter((id) => !kept.has(id)).forEach((id) => decided.delete(id));
  for (const [id, { marks }] of Object.entries(reply.results)) decided.set(id, marks);
  own = own.filter(({ resultId, record }) => !reply.results[resultId]?.answer_ids.includes(record.id));
  changed();
}

export function clear() {
  decided.clear();
  own = [];
}

export function addOwn(entry) {
  own.push(entry);
  changed();
}

/** An answer has reached the broker, or has been refused. */
export function settleOwn(entry, hasArrived) {
  entry.hasArrived = hasArrived;
  if (!hasArrived) own = own.filter((other) => other !== entry);
  changed();
}

/** `spans` with `mark` in place of those that it replaces, in order. A rejected span stays, with no type. */
export function withMark(spans, mark) {
  const same = spans.find((span) => isSame(span, mark));
  const others = spans.filter((span) => span !== same && !(mark.is_entity && overlap(span, mark)));
  if (others.some((span) => overlap(span, mark))) return others;
  const link = mark.kb_id == null && same?.type === mark.type ? { kb_id: same.kb_id, kb_name: same.kb_name } : {};
  return [...others, { ...mark, ...link, origin: "feedback" }].sort((a, b) => a.start - b.start);
}

export function spansOf(result) {
  let marks = decided.get(result.id) ?? [];
  for (const { record, mark, hasArrived } of own.filter(({ resultId }) => resultId === result.id)) {
    marks = marks.filter((other) => !isSame(other, mark));
    if (record.answer !== "retract") marks.push({ ...mark, isPending: !hasArrived, isOwn: true });
  }
  return marks.reduce(withMark, result.entities);
}
