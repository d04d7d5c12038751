// The few questions that the pipeline's queue has given this reviewer.

import { post } from "./api.js";
import { currentUser } from "./user.js";

export class Hand {
  /** The rest of the server's last reply. Null before the first. */
  facts = null;
  #questions = [];
  /** What the server has yet to hear. */
  #news = { answered: [], skipped: [], release: false };
  #filter = {};
  #turn = Promise.resolve();

  constructor(path, onChange) {
    Object.assign(this, { path, onChange });
  }

  get questions() {
    const { answered, skipped, release } = this.#news;
    return release ? [] : this.#questions.filter(({ id }) => !answered.includes(id) && !skipped.includes(id));
  }

  /** The server has yet to reply to what was done, so it may well have more questions. */
  get isBehind() {
    const { answered, skipped, release } = this.#news;
    return answered.length + skipped.length > 0 || Boolean(release);
  }

  /** `how` is "answered" or "skipped". */
  finish(id, how) {
    this.#news[how].push(id);
    this.onChange();
    this.refresh().catch(() => {});
  }

  setFilter(filter) {
    [this.#filter, this.#news.release] = [filter, Symbol()];
    return this.refresh();
  }

  clear() {
    this.#questions = [];
  }

  /** One request at a time, so that an old reply never brings a question back. */
  refresh() {
    this.#turn = this.#turn.catch(() => {}).then(() => this.#exchange());
    return this.#turn;
  }

  async #exchange() {
    if (!currentUser()) return;
    const { answered, skipped, release } = { ...this.#news, answered: [...this.#news.answered], skipped: [...this.#news.skipped] };
    const { questions, ...facts } = await post(this.path, { user: currentUser(), filter: this.#filter, answered, skipped, release: Boolean(release) });
    this.#news.answered.splice(0, answered.length);
    this.#news.skipped.splice(0, skipped.length);
    if (this.#news.release === release) this.#news.release = false;
    [this.#questions, this.facts] = [questions, facts];
    this.onChange();
  }
}
