// The chat, over /v1/chat/completions.

import { events, request, requestJson, warningsOf } from "./api.js";
import { Attachments } from "./attachments.js";
import { Conversation } from "./conversation.js";
import { find } from "./dom.js";
import { figure, labels } from "./labels.js";
import { isUnseen, messagesOf, promptLength, skipsThatFit } from "./prompt.js";
import { chosenModel, requestSettings, setting } from "./settings.js";
import { tokenReader } from "./tokens.js";

const ALTERNATIVES = 5;
const SEEDS = 1_000_000;
const TIGHT = 0.9; // of the context

export class Chat extends Conversation {
  constructor() {
    super("chat", find("#chat-view"));
    this.attachments = new Attachments(this.pane.root);
    for (const button of document.querySelectorAll(".examples button")) {
      button.onclick = () => this.ask(button.textContent);
    }
  }

  ask(question) {
    const began = super.ask(question, this.attachments.images);
    if (began) this.attachments.images = [];
    return began;
  }

  async exchange(turn, earlier, signal, progress) {
    const body = {
      seed: Math.floor(Math.random() * SEEDS), // chosen here, so that it can be shown and used again
      ...requestSettings(),
      ...(setting("probabilities") && { logprobs: true, top_logprobs: ALTERNATIVES }),
      messages: messagesOf(earlier, turn),
      stream: true,
      stream_options: { include_usage: true },
    };
    const [began, readToken] = [performance.now(), tokenReader()];
    let [firstAt, pieces] = [0, 0];
    turn.figures = { model: body.model, seed: body.seed };
    progress(chosenModel()?.loaded === false ? labels.loading : labels.reading);
    const response = await request("v1/chat/completions", { body, signal });
    turn.warnings = warningsOf(response);
    progress(labels.reading);
    for await (const { choices, usage, timings } of events(response)) {
      const { delta, logprobs, finish_reason: reason } = choices[0] ?? {};
      const tokens = (logprobs?.content ?? []).map(readToken);
      turn.answer += delta?.content ?? "";
      turn.reasoning += delta?.reasoning_content ?? "";
      turn.tokens.push(...tokens);
      turn.cutShort ||= reason === "length";
      if (usage) Object.assign(turn.figures, { length: usage.completion_tokens, used: usage.total_tokens });
      if (timings) turn.figures.speed = timings.predicted_per_second;
      if (!delta?.content && !delta?.reasoning_content) continue;
      // Until the server's own figure comes, the speed is that at which pieces arrive.
      const now = performance.now();
      if (firstAt) pieces += tokens.length || 1;
      firstAt ||= now;
      turn.figures.wait = (firstAt - began) / 1000;
      progress(now - firstAt > 500 ? labels.writing(figure((1000 * pieces) / (now - firstAt))) : "…");
    }
  }

  /** The server counts only a reply that it finished, and does not say which part of a prompt is too long. */
  async review(turn, earlier) {
    const { figures } = turn;
    const { id: model, context } = chosenModel();
    figures.context = context;
    if (turn.failure?.kind === "large") {
      const fitsAlone = await promptLength([], turn).then(Boolean, () => false);
      if (fitsAlone) turn.failure.kind = "bulky";
    } else if (turn.failure?.kind === "context") {
      if ((await promptLength([], turn)) < context) return;
      const isSystem = 2 * (await promptLength([], { question: ".", images: [] })) > context;
      turn.failure.kind = isSystem ? "system" : "message";
    } else if (!figures.used && !turn.failure && context) {
      const content = turn.reasoning + turn.answer;
      figures.length = turn.tokens.length || (await requestJson("tokenize", { body: { model, content } })).tokens.length;
      figures.used = figures.length + (await promptLength(earlier, turn));
    }
  }

  waysOut(turn, failure) {
    const earlier = this.tree.upTo(turn.parent);
    const isCut = turn.cutShort && turn.figures.used >= turn.figures.context;
    const isFull = failure ? ["context", "bulky"].includes(failure.kind) : isCut;
    const leaveOut = async () => this.retry(turn, await skipsThatFit(earlier, turn));
    return isFull && earlier.length > turn.skips ? [[labels.leaveOut, leaveOut]] : [];
  }

  remarks(turn, place, path) {
    const skips = this.skips ?? path.at(-1).skips;
    const bringBack = () => {
      this.skips = 0;
      this.draw();
    };
    if (place < skips) return [[labels.leftOut, place === skips - 1 ? [[labels.bringBack, bringBack]] : []]];
    return isUnseen(turn) && turn !== path.at(-1) ? [[labels.unseen, []]] : [];
  }

  changed() {
    const meter = find("#context");
    const used = this.tree.path.findLast((turn) => turn.figures.used)?.figures.used ?? 0;
    const all = chosenModel()?.context;
    meter.hidden = !all;
    if (!all) return;
    meter.classList.toggle("tight", used > TIGHT * all);
    find("progress", meter).value = used / all;
    find("span", meter).textContent = labels.context(figure(used), figure(all));
  }
}
