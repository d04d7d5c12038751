// Draws a text with its spans marked.

import { element, fill, hueOf, moment, versionLabel } from "./dom.js";

export const ORIGINS = { kb: "the list", model: "the model", both: "list and model", feedback: "an answer" };

export const overlap = (a, b) => a.start < b.end && b.start < a.end;
export const isSame = (a, b) => a?.start === b?.start && a?.end === b?.end;

/** `spans` are in order. `asked` is shown without its type, which would lead the answer. With `onEntity`, marks are buttons. */
export function drawText(node, text, spans, { asked, onEntity } = {}) {
  const all = asked ? [...spans.filter((span) => !overlap(span, asked)), asked].sort((a, b) => a.start - b.start) : spans;
  const words = (span) => text?.slice(...span.utf16) ?? span.text;
  const mark = (span) => (span === asked ? element("mark", { class: "entity asked" }, words(span)) : entityMark(span, words(span), onEntity));
  const before = (span, at) => text?.slice(all[at - 1]?.utf16[1] ?? 0, span.utf16[0]) ?? " … ";
  node.replaceChildren();
  return fill(node, {}, all.map((span, at) => [before(span, at), mark(span)]), text?.slice(all.at(-1)?.utf16[1] ?? 0) ?? " …");
}

function entityMark(span, words, onEntity) {
  const { type, origin, isPending } = span;
  const source = isPending ? "on its way" : span.is_rule ? "a rule" : ORIGINS[origin] ?? origin;
  const score = origin === "feedback" ? null : `${Math.round(100 * span.score)}%`;
  const what = type ?? (span.is_entity ? "none of the types shown" : "not an entity");
  const attributes = {
    class: ["entity", !type && "plain", !type && !span.is_entity && "rejected", isPending && "pending"].filter(Boolean).join(" "),
    "--hue": type ? hueOf(type) : 0,
    "data-type": type ?? (span.is_entity ? "?" : null),
    "data-origin": origin,
    title: [what, score, source, span.kb_name, span.kb_id].filter(Boolean).join(" · "),
  };
  if (onEntity) {
    const onclick = () => getSelection().isCollapsed && onEntity(span);
    Object.assign(attributes, { role: "button", tabindex: 0, onclick, onkeydown: ({ key }) => key === "Enter" && onEntity(span) });
  }
  return element("mark", attributes, words);
}

export function placeOf({ time, source, model_version: model }) {
  const where = `${source.topic} ${source.partition}:${source.offset}`;
  return [moment(time), where, model ? `model ${versionLabel(model)}` : "list alone"].join("  ·  ");
}
