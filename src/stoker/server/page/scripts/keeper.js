// The open conversation of one view, and keeping it: over a reload, and in step with other tabs.

import { dropTurn, keep, readHeads, readTurns } from "./database.js";
import { labels } from "./labels.js";
import { toast } from "./notices.js";
import { forThisTab } from "./storage.js";
import { Tree, titleOf } from "./turns.js";

export class Keeper {
  #kind;
  #own = new Set(); // the ids of turns that the database may be behind on
  #toldOfDropping = false;

  constructor(kind) {
    this.#kind = kind;
    this.tree = Tree.empty(kind);
  }

  /** Opens what this tab had open, or else the latest. */
  async resume() {
    const [place, cut] = [forThisTab.read(`${this.#kind}.open`), forThisTab.read(`${this.#kind}.cut`)];
    if (cut && (await keep(cut.head, [cut.turn]))) forThisTab.remove(`${this.#kind}.cut`);
    const heads = (await readHeads()).filter(({ kind }) => kind === this.#kind);
    const head = place ? heads.find(({ id }) => id === place.id) : heads[0];
    if (head) await this.open(head, place?.leaf);
  }

  async open(head, leaf) {
    const tree = head ? new Tree(head, await readTurns(head.id)) : Tree.empty(this.#kind);
    this.tree = tree;
    this.show(leaf ?? tree.leaf);
  }

  show(leaf) {
    this.tree.leaf = leaf;
    forThisTab.write(`${this.#kind}.open`, { id: this.tree.head.id, leaf });
  }

  /** Takes in other tabs' turns. A conversation that one of them deleted stays until it is left. */
  async refresh() {
    const tree = this.tree;
    const stored = await readTurns(tree.head.id);
    const ids = new Set([...stored.map(({ id }) => id), ...this.#own]);
    for (const turn of stored) {
      const known = tree.get(turn.id);
      if (!known || (known.state === "running" && !this.#own.has(turn.id))) tree.put(turn);
    }
    const isDropped = (turn) => stored.length && !ids.has(turn.id) && !turn.answer && !tree.after(turn.id).length;
    for (const turn of tree.turns.filter(isDropped)) this.#forget(tree, turn);
  }

  add(turn) {
    const { tree } = this;
    tree.put(turn);
    Object.assign(tree.head, { title: tree.head.title || titleOf(turn.question) || labels.image, leaf: turn.id });
    this.show(turn.id);
    this.keep(tree, turn);
  }

  /** Only for a turn that holds nothing which another does not. */
  discard(tree, turn) {
    this.#forget(tree, turn);
    dropTurn(tree.head.id, turn);
  }

  /** Probabilities take most of the room, so they are the first to go, and wait for the reply's end. */
  async keep(tree, turn) {
    this.#own.add(turn.id);
    turn.touched = tree.head.changed = Date.now();
    const light = { ...turn, tokens: [] };
    if (await keep(tree.head, [turn.state === "running" ? light : turn], tree.turns)) return;
    if (!(await keep(tree.head, [light], tree.turns))) return toast(labels.notKept);
    if (!this.#toldOfDropping) toast(labels.tokensDropped);
    this.#toldOfDropping = true;
  }

  /** The database may not finish a write as the page goes, but the tab's own storage does. */
  keepAtOnce(tree, turn) {
    const write = (kept) => forThisTab.write(`${this.#kind}.cut`, { head: tree.head, turn: kept });
    if (!write(turn)) write({ ...turn, tokens: [] });
    this.keep(tree, turn);
  }

  #forget(tree, turn) {
    tree.remove(turn);
    if (tree.leaf === turn.id) tree.leaf = turn.parent;
  }
}
