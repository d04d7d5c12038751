// A result's text with its spans marked, and the way back from a selection to offsets.

import { element, fill, hueOf, moment, versionLabel } from "./dom.js";

const UNSPACED = ["Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar"].map((name) => `\\p{sc=${name}}`);
const LETTERS = `(?:(?![${UNSPACED.join("")}])[\\p{L}\\p{N}\\p{M}])`;
const WORD_START = new RegExp(`${LETTERS}+$`, "u");
const WORD_END = new RegExp(`^${LETTERS}+`, "u");
const LONGEST_WORD = 100;

export const ORIGINS = { kb: "the list", model: "the model", both: "list and model", feedback: "a correction" };

/** By node: its result, and how it was drawn. */
const drawn = new WeakMap();
/** By result: the spans that were answered on here, latest first. */
const amendments = new WeakMap();

/** `asked` is shown without its type, which would lead the answer. `onClick` hears of a click on an entity. */
export function markedText(result, options = {}) {
  const node = element("p", { class: "text", dir: "auto" }, partsOf(result, options));
  drawn.set(node, { result, options });
  return node;
}

/** Shows the span with this type, or unmarked if there is none, until the returned function is called. */
export function amend(result, span, type) {
  const amendment = { ...span, type, origin: "feedback", isOwn: true };
  const change = (spans) => {
    amendments.set(result, spans);
    for (const node of document.querySelectorAll(".text")) {
      if (drawn.get(node).result !== result) continue;
      node.replaceChildren();
      fill(node, {}, partsOf(result, drawn.get(node).options));
    }
  };
  change([amendment, ...(amendments.get(result) ?? [])]);
  return () => change(amendments.get(result).filter((other) => other !== amendment));
}

function partsOf(result, { asked, onClick }) {
  const firsts = [...(asked ? [asked] : []), ...(amendments.get(result) ?? [])];
  const isCovered = (span, at) => firsts.slice(0, at).some((first) => span.start < first.end && first.start < span.end);
  const spans = [...firsts, ...result.entities].filter((span, at) => span.type && !isCovered(span, at));
  spans.sort((a, b) => a.start - b.start);
  const mark = (span) =>
    span === asked ? element("mark", { class: "entity asked" }, span.text) : entityMark(span, onClick);
  const { text } = result;
  if (text == null) return [...spans.flatMap((span) => ["… ", mark(span), " "]), "…"];
  const parts = spans.flatMap((span, at) => [text.slice(spans[at - 1]?.utf16[1] ?? 0, span.utf16[0]), mark(span)]);
  return [...parts, text.slice(spans.at(-1)?.utf16[1] ?? 0)];
}

function entityMark(span, onClick) {
  const { type, origin, isOwn } = span;
  const source = isOwn ? ["your answer"] : [`${Math.round(100 * span.score)}%`, ORIGINS[origin] ?? origin, ...span.kb_ids];
  const looks = { class: "entity", "--hue": hueOf(type), "data-type": type, "data-origin": origin };
  const onclick = () => getSelection().isCollapsed && onClick?.(span);
  return element("mark", { ...looks, title: [type, ...source].join(" · "), onclick }, span.text);
}

const textAround = (node) => (node instanceof Element ? node : node.parentElement).closest(".text");

/** The whole words that are selected within one text, as a span of its result. */
export function selectedSpan() {
  const selection = getSelection();
  if (selection.isCollapsed) return null;
  const node = textAround(selection.anchorNode);
  const result = drawn.get(node)?.result;
  if (result?.text == null || (textAround(selection.focusNode) ?? node) !== node) return null;

  // A drag often overshoots the text, and then counts up to its edge.
  const [range, { text }] = [selection.getRangeAt(0), result];
  const unitsBefore = (container, offset) => {
    const before = new Range();
    before.setStart(node, 0);
    before.setEnd(container, offset);
    return Math.min(before.toString().length, text.length);
  };
  let start = unitsBefore(range.startContainer, range.startOffset);
  let end = unitsBefore(range.endContainer, range.endOffset);
  const words = text.slice(start, end);
  if (!words.trim()) return null;
  [start, end] = [end - words.trimStart().length, start + words.trimEnd().length];
  if (WORD_END.test(text.slice(start, end))) {
    start -= text.slice(Math.max(0, start - LONGEST_WORD), start).match(WORD_START)?.[0].length ?? 0;
  }
  if (WORD_START.test(text.slice(Math.max(start, end - 2), end))) {
    end += text.slice(end, end + LONGEST_WORD).match(WORD_END)?.[0].length ?? 0;
  }
  const codePoints = (units) => [...text.slice(0, units)].length;
  const span = { start: codePoints(start), end: codePoints(end), utf16: [start, end], text: text.slice(start, end) };
  return { result, span };
}

export function placeOf({ time, source, model_version: model }) {
  const where = `${source.topic} ${source.partition}:${source.offset}`;
  return [moment(time), where, model ? `model ${versionLabel(model)}` : "list alone"].join("  ·  ");
}
