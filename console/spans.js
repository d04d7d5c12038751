// From a selection, a tap or a key to whole words of a text. A span has code points, and UTF-16 units as `utf16`.

const UNSPACED = ["Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar"].map((name) => `\\p{sc=${name}}`);
const WORD = new RegExp(`(?:(?![${UNSPACED.join("")}])[\\p{L}\\p{N}\\p{M}])+|\\S\\p{M}*`, "gu");
let last = {};

/** Each one's start and end in UTF-16 units. A sign is a word, as it is for the model. */
function wordsOf(text) {
  if (last.text !== text) last = { text, words: [...text.matchAll(WORD)].map((word) => [word.index, word.index + word[0].length]) };
  return last.words;
}

/** The first and the last word that these units touch. */
function runOf(text, [start, end]) {
  const words = wordsOf(text);
  return [words.findIndex((word) => word[1] > start), words.findLastIndex((word) => word[0] < end)];
}

/** Null if there are no such words, or more than `most`. */
function spanOf(text, [first, final], most) {
  const words = wordsOf(text);
  if (!words[first] || !words[final] || first > final || final - first >= most) return null;
  const utf16 = [words[first][0], words[final][1]];
  const [start, end] = utf16.map((units) => [...text.slice(0, units)].length);
  return { start, end, utf16 };
}

function unitsBefore(node, container, offset) {
  const before = new Range();
  before.setStart(node, 0);
  before.setEnd(container, offset);
  return before.toString().length;
}

export const hasSelection = (node) => !getSelection().isCollapsed && node.contains(getSelection().anchorNode);

/** A drag often overshoots the text, and then counts up to its edge. */
export function selectedSpan(node, text, most) {
  if (!hasSelection(node)) return null;
  const { startContainer, startOffset, endContainer, endOffset } = getSelection().getRangeAt(0);
  return spanOf(text, runOf(text, [unitsBefore(node, startContainer, startOffset), unitsBefore(node, endContainer, endOffset)]), most);
}

/** The word under the pointer. */
export function wordAt(node, text, x, y) {
  const range = document.caretPositionFromPoint ? null : document.caretRangeFromPoint(x, y);
  const { offsetNode, offset } = document.caretPositionFromPoint?.(x, y) ?? { offsetNode: range?.startContainer, offset: range?.startOffset };
  if (!(offsetNode instanceof Text) || !node.contains(offsetNode)) return null;
  // The caret is between two letters, and the pointer on one of them or on neither.
  const isUnder = (at) => {
    const letter = new Range();
    letter.setStart(offsetNode, at);
    letter.setEnd(offsetNode, at + 1);
    return [...letter.getClientRects()].some(({ left, right }) => left - 1 <= x && x <= right + 1);
  };
  const at = [offset, offset - 1].find((at) => at >= 0 && at < offsetNode.length && /\S/.test(offsetNode.data[at]) && isUnder(at));
  if (at == null) return null;
  const units = unitsBefore(node, offsetNode, at);
  return spanOf(text, runOf(text, [units, units + 1]), 1);
}

/** `span` up to and with `other`, if no more than `between` words and no line break part them. */
export function joined(text, span, other, between, most) {
  const [[first, final], [otherFirst, otherFinal]] = [runOf(text, span.utf16), runOf(text, other.utf16)];
  const whole = spanOf(text, [Math.min(first, otherFirst), Math.max(final, otherFinal)], most);
  const isNear = Math.max(otherFirst - final, first - otherFinal) - 1 <= between;
  return whole && isNear && !/\n/.test(text.slice(...whole.utf16)) ? whole : null;
}

/** `span` without its first or last word, if that is `word`, or else up to `word`. */
export function cut(text, span, word) {
  const [[first, final], [at]] = [runOf(text, span.utf16), runOf(text, word.utf16)];
  return spanOf(text, at === first ? [first + 1, final] : [first, at === final ? final - 1 : at], Infinity);
}

/** `edge` is 0 for the start and 1 for the end. */
export function moved(text, span, edge, step, most) {
  const run = runOf(text, span.utf16);
  run[edge] += step;
  return spanOf(text, run, most);
}

/** The next place after `from` with these letters in any case, or else the first. */
export function found(text, letters, from, most) {
  const places = [...text.matchAll(new RegExp(letters.replace(/[$()*+./?[\\\]^{|}]/g, "\\$&"), "giu"))];
  const spans = places.map((place) => [place.index, place.index + place[0].length]);
  const next = spans.find(([start]) => start >= from) ?? spans[0];
  return next ? spanOf(text, runOf(text, next), most) : null;
}
