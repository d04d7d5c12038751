// A text with one span in question, which pointer and keys can move, and the buttons that answer on it.

import { askForText, typeButtons } from "./dialogs.js";
import { hasChanged, keyButton, toast } from "./dom.js";
import { cut, found, hasSelection, joined, moved, selectedSpan, wordAt } from "./spans.js";
import { pipeline } from "./status.js";
import { drawText, isSame, overlap } from "./text.js";

/** Nobody has read a question that is younger, so an answer is the second half of a double tap. */
export const READING_MS = 400;
const SELECTION_PAUSE_MS = 200;
/** A tap takes in a word that is up to so many words from a tagged span. Further off it starts another. */
const REACH = 2;
const END_SLACK_PX = 8;

export class Editor {
  /** The span in question, if any. */
  span = null;
  #text = "";
  #home = null;
  #commands = {};
  #isReady = true;
  #isDragging = false;
  #timer;

  /** `spans` gives those to draw. `onSpan` hears when another is in question. */
  constructor({ text, question, choices, others }, spans, onSpan) {
    Object.assign(this, { node: text, question, choices, others, spans, onSpan });
    let timer;
    const follow = () => {
      clearTimeout(timer);
      if (!this.#isDragging) timer = setTimeout(() => this.#followSelection(), SELECTION_PAUSE_MS);
    };
    document.addEventListener("selectionchange", follow);
    text.addEventListener("mousedown", () => (this.#isDragging = true));
    document.addEventListener("mouseup", () => {
      if (!this.#isDragging) return;
      this.#isDragging = false;
      if (hasSelection(text)) this.#followSelection();
    });
    text.addEventListener("click", (event) => hasSelection(text) || this.#tap(event));
  }

  /** Escape returns to `span`. A question that is `new` cannot be answered at once. */
  open(text, span, { isNew }) {
    if (hasSelection(this.node)) getSelection().removeAllRanges();
    if (text !== this.#text) this.node.scrollTop = 0;
    [this.#text, this.#home] = [text, span];
    if (isNew) {
      this.#setReady(false);
      clearTimeout(this.#timer);
      this.#timer = setTimeout(() => this.#setReady(true), READING_MS);
    }
    this.#ask(span);
    if (isNew) this.node.parentElement.scrollIntoView({ block: "nearest" });
  }

  /** Not under a selection, which would be lost. */
  redraw() {
    const [isSelecting, spans] = [hasSelection(this.node), this.spans()];
    this.node.classList.toggle("selecting", isSelecting);
    if (!isSelecting && !this.#isDragging && hasChanged(this.node, [this.#text, spans, this.span])) drawText(this.node, this.#text, spans, { asked: this.span });
  }

  isAtTheEnd = () => this.node.scrollTop + this.node.clientHeight >= this.node.scrollHeight - END_SLACK_PX;

  turnThePage() {
    this.node.scrollTop += 0.8 * this.node.clientHeight;
  }

  words = () => this.#text.slice(...this.span.utf16);

  /** Each of `others` is a key, a label and a function. */
  offer(question, types, pick, others) {
    const once = (command) => (...details) => this.#isReady && command(...details);
    const back = isSame(this.span, this.#home) ? [] : [["Esc", "Back", () => this.open(this.#text, this.#home, {})]];
    const all = [...others.filter(Boolean), ...back];
    this.#commands = Object.fromEntries([
      ...types.slice(0, 9).map((type, at) => [at + 1, once(() => pick(type))]),
      ...all.map(([key, , command]) => [key === "Esc" ? "escape" : key.toLowerCase(), once(command)]),
    ]);
    // A press on a button must not end the selection that it answers on.
    const keepSelection = (button) => (button.addEventListener("mousedown", (event) => event.preventDefault()), button);
    const hadFocus = this.node.parentElement.contains(document.activeElement);
    this.question.replaceChildren(...question);
    this.choices.replaceChildren(...typeButtons(types, once(pick)).map(keepSelection));
    this.others.replaceChildren(...all.map(([key, label, command]) => keepSelection(keyButton(key, label, { onclick: once(() => command()) }))));
    this.#setReady(this.#isReady);
    if (hadFocus) this.node.focus({ preventScroll: true });
  }

  /** Whether it was one of its keys. */
  handleKey({ key, shiftKey }) {
    const [lower, most] = [key?.toLowerCase(), pipeline.max_span_words];
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key] * (getComputedStyle(this.node).direction === "rtl" ? -1 : 1);
    if (step && this.span) this.#go(moved(this.#text, this.span, shiftKey ? 0 : 1, step, most));
    else if (lower === "j") this.#go(this.spans().find((span) => !this.span || span.start >= this.span.end) ?? this.spans()[0]);
    else if (lower === "k") this.#go(this.spans().findLast((span) => this.span && span.end <= this.span.start) ?? this.spans().at(-1));
    else if (lower === "m") this.find();
    else if (Object.hasOwn(this.#commands, lower)) this.#commands[lower]();
    else return false;
    return true;
  }

  async find() {
    const letters = await askForText("Which words?", "Words of the text", "Asking again goes to their next mention.");
    const span = letters && found(this.#text, letters, this.span?.utf16[1] ?? 0, pipeline.max_span_words);
    if (letters && !span) toast(`The text has no such name of up to ${pipeline.max_span_words} words.`, true);
    this.#go(span);
  }

  #setReady(isReady) {
    this.#isReady = isReady;
    for (const button of [...this.choices.children, ...this.others.children]) button.ariaDisabled = isReady ? null : "true";
  }

  #go(span) {
    if (!span) return;
    if (hasSelection(this.node)) getSelection().removeAllRanges();
    this.#ask(span);
  }

  #ask(span) {
    this.span = span && { start: span.start, end: span.end, utf16: span.utf16 };
    this.redraw();
    this.onSpan();
    const mark = hasSelection(this.node) ? null : this.node.querySelector(".asked")?.getBoundingClientRect();
    const pane = this.node.getBoundingClientRect();
    const isOutOfView = mark && (mark.top < pane.top || mark.bottom > pane.bottom - mark.height);
    if (isOutOfView) this.node.scrollTop += mark.top - pane.top - (pane.height - mark.height) / 2;
  }

  /** A selection that is too long for a name is one to copy. */
  #followSelection() {
    if (!hasSelection(this.node)) return this.node.offsetParent && this.redraw();
    const span = selectedSpan(this.node, this.#text, pipeline.max_span_words) ?? this.#home;
    if (!isSame(span, this.span)) this.#ask(span);
  }

  #tap({ clientX, clientY, target }) {
    const [text, span, most] = [this.#text, this.span, pipeline.max_span_words];
    const drawn = this.spans().filter((other) => !span || !overlap(other, span));
    const marked = drawn[[...this.node.querySelectorAll("mark:not(.asked)")].indexOf(target)];
    if (marked) return this.#go((span && joined(text, span, marked, 0, most)) ?? marked);
    const word = wordAt(this.node, text, clientX, clientY);
    if (!word || !span) return this.#go(word);
    if (overlap(word, span)) return this.#go(cut(text, span, word));
    const isTagged = this.spans().some((other) => overlap(other, span)) || isSame(span, this.#home);
    this.#go(joined(text, span, word, isTagged ? REACH : most, most) ?? word);
  }
}
