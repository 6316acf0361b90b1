// A thread of turns: asking, stopping, and the branches that trying again and editing make.
// Subclasses do the exchange.

import { Failure } from "./api.js";
import { whenAnotherTabWrites } from "./database.js";
import { Keeper } from "./keeper.js";
import { labels } from "./labels.js";
import { announce, hideToast } from "./notices.js";
import { Pane } from "./pane.js";
import { askForKey, look } from "./server.js";
import { settingsAreValid } from "./settings.js";
import { forThisTab } from "./storage.js";
import { TurnView } from "./turn-view.js";
import { isEmpty, newTurn } from "./turns.js";

const KEEP_MILLISECONDS = 700;
const STALE_MILLISECONDS = 5000; // a running turn that was not kept for so long has lost its tab
const LEAVING_MILLISECONDS = 1500; // some browsers end the requests before they say that the page goes

export class Conversation {
  #running = null; // { controller, tree, turn, ended }
  #setback = null; // { id, failure }: an attempt that gave nothing, told of under the turn that stays
  #views = new Map(); // by turn
  #cites;
  #leftAt = -Infinity;
  #staleTimer;
  skips = null; // for the next turn, if not those of the last

  constructor(kind, root, { cites = false } = {}) {
    [this.kind, this.#cites] = [kind, cites];
    this.keeper = new Keeper(kind);
    this.pane = new Pane(kind, root, (text) => this.ask(text), () => this.#running?.controller.abort());
    whenAnotherTabWrites(() => this.keeper.refresh().then(() => this.draw()));
    addEventListener("beforeunload", () => (this.#leftAt = performance.now()));
    addEventListener("pagehide", () => {
      this.#leftAt = performance.now();
      const { tree, turn, controller } = this.#running ?? {};
      if (turn) this.keeper.keepAtOnce(tree, Object.assign(turn, { state: "interrupted" }));
      controller?.abort();
    });
  }

  /** Fills `turn` in, and calls `progress` with a status whenever it has. `earlier` are those to be sent. */
  async exchange(turn, earlier, signal, progress) {}

  /** Completes a turn that has ended, in whatever way. */
  async review(turn, earlier) {}

  /** Ways on from a turn, besides trying again and editing. */
  waysOut(turn, failure) {
    return [];
  }

  /** Remarks on a turn at this place of the path, each a text and any ways. */
  remarks(turn, place, path) {
    return [];
  }

  changed() {}

  get tree() {
    return this.keeper.tree;
  }

  /** With no head, a new one. */
  async open(head) {
    this.#running?.controller.abort();
    await this.#running?.ended;
    await this.keeper.open(head);
    this.#setback = this.skips = null;
    this.pane.follow();
    this.draw();
    this.pane.focus();
  }

  /** With `anew`, the replies are formatted again. */
  draw(anew = false) {
    const path = this.tree.path;
    const isKept = (turn) => !anew || turn === this.#running?.turn;
    const viewOf = (turn) => (isKept(turn) && this.#views.get(turn)) || new TurnView(turn, this.#cites);
    this.#views = new Map(path.map((turn) => [turn, viewOf(turn)]));
    this.pane.show([...this.#views.values()].map((view) => view.element));
    const drawn = path.map((turn, place) => turn !== this.#running?.turn && this.#finish(turn, place, path));
    this.changed();
    return Promise.all(drawn);
  }

  /** Whether it could begin. */
  ask(question, images = []) {
    const last = this.tree.path.at(-1);
    if (!question.trim() && !images.length) return false;
    return this.#begin(newTurn({ question, images }, last?.id, this.skips ?? last?.skips));
  }

  retry(old, skips = this.skips ?? old.skips) {
    const most = this.tree.upTo(old.parent).length;
    return this.#begin(newTurn(old, old.parent, Math.min(skips, most)), old);
  }

  /** A turn that the closing of its page cut had no time for that. */
  async reviewLast() {
    const { tree } = this;
    const turn = tree.path.at(-1);
    if (turn?.state !== "interrupted") return;
    await this.review(turn, tree.upTo(turn.parent).slice(turn.skips)).catch(() => {});
    await this.keeper.keep(tree, turn);
    this.draw();
  }

  /** `old` is the turn that it repeats. */
  #begin(turn, old) {
    if (this.#running || !settingsAreValid()) return false;
    const { tree } = this;
    this.#running = { controller: new AbortController(), tree, turn };
    this.#setback = this.skips = null;
    hideToast();
    this.keeper.add(turn);
    if (old && isEmpty(old) && old.state !== "running" && !tree.after(old.id).length) this.keeper.discard(tree, old);
    this.pane.running = true;
    this.draw();
    this.#running.ended = this.#run(this.#running, old && !isEmpty(old) ? old : null);
    return true;
  }

  async #run({ controller, tree, turn }, standing) {
    const earlier = tree.upTo(turn.parent).slice(turn.skips);
    const keeping = setInterval(() => this.keeper.keep(tree, turn), KEEP_MILLISECONDS);
    try {
      await this.exchange(turn, earlier, controller.signal, (status) => this.#views.get(turn)?.update(status));
      turn.state = "done";
    } catch (error) {
      const kind = error instanceof Failure ? error.kind : "broken";
      const isLeaving = kind === "gone" && performance.now() - this.#leftAt < LEAVING_MILLISECONDS;
      turn.state = isLeaving ? "interrupted" : controller.signal.aborted ? "stopped" : "failed";
      if (turn.state === "failed") turn.failure = { kind, message: error.message };
      if (isLeaving) this.keeper.keepAtOnce(tree, turn);
      controller.abort();
    }
    clearInterval(keeping);
    this.keeper.keep(tree, turn);
    const reviewed = look().then(() => this.review(turn, earlier)).catch(() => {}); // the turn stands without it
    if (["context", "large"].includes(turn.failure?.kind)) await reviewed;
    if (standing && isEmpty(turn) && turn.state !== "done") {
      this.keeper.discard(tree, turn);
      this.keeper.show(standing.id);
      this.#setback = { id: standing.id, failure: turn.failure };
    }
    this.#running = null;
    this.pane.running = false;
    await this.draw();
    announce(this.#views.get(tree.get(turn.id) ?? standing)?.spoken ?? "");
    reviewed.then(() => tree.get(turn.id) && this.keeper.keep(tree, turn).then(() => this.draw()));
  }

  #finish(turn, place, path) {
    if (turn.state === "running" && Date.now() - turn.touched < STALE_MILLISECONDS) {
      clearTimeout(this.#staleTimer);
      this.#staleTimer = setTimeout(() => this.draw(), STALE_MILLISECONDS);
      return this.#views.get(turn).update(labels.elsewhere);
    }
    const failure = (this.#setback?.id === turn.id && this.#setback.failure) || turn.failure;
    const [retry, edit] = [() => this.retry(turn), () => this.#edit(turn, turn.question)];
    const enterKey = async () => (await askForKey()) && retry();
    const first = failure?.kind === "key" ? [labels.keyNeeded, enterKey] : [labels.retry, retry];
    const branches = this.tree.after(turn.parent);
    const drawn = this.#views.get(turn).finish({
      retry,
      edit,
      failure,
      ways: [...this.waysOut(turn, failure), ...(failure ? [first, [labels.edit, edit]] : [])],
      remarks: this.remarks(turn, place, path),
      branches: branches.map((each) => each !== turn && (() => this.#switchTo(each))),
    });
    const edited = forThisTab.read(`${this.kind}.edit`)?.[turn.id];
    if (edited !== undefined && !this.#views.get(turn).isEditing) this.#edit(turn, edited);
    return drawn;
  }

  #switchTo(turn) {
    if (this.#running) return;
    this.keeper.show(turn.id);
    this.#setback = this.skips = null;
    this.draw();
    this.#views.get(this.tree.get(turn.id))?.focusBranches();
  }

  #edit(turn, text) {
    const name = `${this.kind}.edit`;
    const remember = (draft) => forThisTab.write(name, { ...forThisTab.read(name), [turn.id]: draft });
    remember(text);
    this.#views.get(turn).edit(text, {
      onChange: remember,
      onSend: (changed) => this.#begin(newTurn(changed, turn.parent, turn.skips)),
      onEnd: () => {
        remember(undefined);
        this.pane.focus();
      },
    });
  }
}
