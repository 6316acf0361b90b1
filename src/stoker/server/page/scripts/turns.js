// A turn is a question and what came of it, as plain data. A conversation's turns make a tree.

const LONGEST_TITLE = 60;

export const newId = () => [...crypto.getRandomValues(new Uint32Array(4))].map((n) => n.toString(36)).join("");

export const newTurn = ({ question, images = [] } = {}, parent = null, skips = 0) => ({
  id: newId(),
  parent, // the id of the turn that it follows
  made: Date.now(),
  touched: 0, // when it was last kept while it ran
  skips, // how many of the first turns the model was not sent
  question,
  images, // data URLs
  state: "running", // then "done", "stopped", "interrupted" or "failed"
  answer: "",
  reasoning: "",
  tokens: [], // { text, choices: [[spelling, probability], ...] }, the chosen one first
  citations: [],
  nearest: [], // the passages of an answer that was declined
  warnings: [],
  figures: {}, // model, seed, length, speed, wait, context, and used: the tokens in the context
  failure: null, // { kind, message }
  cutShort: false,
  declined: false,
});

export const isEmpty = (turn) => !turn.answer && !turn.reasoning;

export const titleOf = (question) => [...question.trim().split("\n")[0]].slice(0, LONGEST_TITLE).join("");

export class Tree {
  #turns = new Map();

  /** `head` has id, kind, title, changed, and leaf: the id of the turn that was last asked. */
  constructor(head, turns = []) {
    this.head = head;
    this.leaf = head.leaf; // this tab's own
    for (const turn of turns) this.put(turn);
  }

  static empty = (kind) => new Tree({ id: newId(), kind, title: "", changed: 0, leaf: null });

  get turns() {
    return [...this.#turns.values()];
  }

  get = (id) => this.#turns.get(id);
  put = (turn) => this.#turns.set(turn.id, turn);
  remove = (turn) => this.#turns.delete(turn.id);

  /** The oldest first. */
  after(id) {
    return this.turns.filter((turn) => turn.parent === id).sort((one, other) => one.made - other.made);
  }

  /** From the first turn to that of this id. */
  upTo(id) {
    const path = [];
    for (let turn = this.get(id); turn; turn = this.get(turn.parent)) path.push(turn);
    return path.reverse();
  }

  /** What is shown: the way to the leaf, and on from there by the newest branches. */
  get path() {
    const path = this.upTo(this.leaf);
    for (let next; (next = this.after(path.at(-1)?.id ?? null).at(-1));) path.push(next);
    return path;
  }
}
