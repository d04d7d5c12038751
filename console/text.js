// A result's text with its spans marked, and the way back from a selection to offsets.

import { element, hueOf } from "./dom.js";

const UNSPACED = ["Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar"].map((name) => `\\p{sc=${name}}`);
const LETTERS = `(?:(?![${UNSPACED.join("")}])[\\p{L}\\p{N}\\p{M}])`;
const WORD_START = new RegExp(`${LETTERS}+$`, "u");
const WORD_END = new RegExp(`^${LETTERS}+`, "u");
const LONGEST_WORD = 100;

const results = new WeakMap();

/** `asked` is shown without its type, which would lead the answer. `onClick` hears of a click on an entity. */
export function markedText(result, { asked, onClick } = {}) {
  const isBeside = (entity) => !asked || entity.end <= asked.start || asked.end <= entity.start;
  const spans = [...result.entities.filter(isBeside), ...(asked ? [asked] : [])].sort((a, b) => a.start - b.start);
  const mark = (span) => {
    if (span === asked) return element("mark", { class: "entity asked" }, span.text);
    const title = `${span.type}, ${Math.round(100 * span.score)}%, from ${span.origin} ${span.kb_ids.join(" ")}`;
    const onclick = () => getSelection().isCollapsed && onClick?.(span);
    const looks = { class: "entity", "--hue": hueOf(span.type), "data-type": span.type, "data-origin": span.origin };
    return element("mark", { ...looks, title: title.trim(), onclick }, span.text);
  };
  const { text } = result;
  if (text == null) return element("p", { class: "text" }, spans.map((span) => ["… ", mark(span), " "]), "…");

  const parts = spans.map((span, at) => [text.slice(spans[at - 1]?.utf16[1] ?? 0, span.utf16[0]), mark(span)]);
  const node = element("p", { class: "text", dir: "auto" }, parts, text.slice(spans.at(-1)?.utf16[1] ?? 0));
  results.set(node, result);
  return node;
}

/** The whole words that are selected within one text, with their offsets in code points. */
export function selectedSpan() {
  const selection = getSelection();
  if (selection.isCollapsed) return null;
  const range = selection.getRangeAt(0);
  const within = range.commonAncestorContainer;
  const node = (within instanceof Element ? within : within.parentElement).closest(".text");
  const [result, words] = [results.get(node), range.toString()];
  if (!result || !words.trim()) return null;

  const before = new Range();
  before.setStart(node, 0);
  before.setEnd(range.startContainer, range.startOffset);
  const { text } = result;
  let start = before.toString().length + words.length - words.trimStart().length;
  let end = start + words.trim().length;
  if (WORD_END.test(text.slice(start, end))) {
    start -= text.slice(Math.max(0, start - LONGEST_WORD), start).match(WORD_START)?.[0].length ?? 0;
  }
  if (WORD_START.test(text.slice(Math.max(start, end - 2), end))) {
    end += text.slice(end, end + LONGEST_WORD).match(WORD_END)?.[0].length ?? 0;
  }
  const codePoints = (units) => [...text.slice(0, units)].length;
  return { result, start: codePoints(start), end: codePoints(end), text: text.slice(start, end) };
}

export function placeOf({ time, source, model_version: model }) {
  const where = `${source.topic} ${source.partition}:${source.offset}`;
  return [new Date(time).toLocaleString(), where, model ? `model ${model}` : "list alone"].join("  ·  ");
}
