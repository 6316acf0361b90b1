// Questions to the documents, over /v1/ask.

import { Failure, events, request, requestJson, warningsOf } from "./api.js";
import { Conversation } from "./conversation.js";
import { find } from "./dom.js";
import { figure, labels } from "./labels.js";
import { chosenModel, requestSettings } from "./settings.js";

const REMEMBERED = 4; // exchanges
const NEAREST = 3; // passages

export class Asking extends Conversation {
  constructor() {
    super("asking", find("#asking"), { cites: true });
  }

  async exchange(turn, earlier, signal, progress) {
    const answered = earlier.filter(({ state }) => state === "done").slice(-REMEMBERED);
    const history = answered.map(({ question, answer }) => ({ question, answer }));
    const body = { ...requestSettings(), question: turn.question, history, stream: true };
    progress(chosenModel()?.loaded === false ? labels.loading : labels.searching);
    if (!(await requestJson("v1/documents", { signal })).documents.length) throw new Failure("empty");
    const response = await request("v1/ask", { body, signal });
    let passages = [];
    turn.warnings = warningsOf(response);
    for await (const event of events(response)) {
      if (event.type === "done") {
        const { answer, citations, declined } = event;
        if (event.warnings.length) turn.warnings = event.warnings; // the header has just the early ones
        turn.cutShort = event.finish_reason === "length";
        turn.nearest = declined ? passages.slice(0, NEAREST) : [];
        return Object.assign(turn, { answer, citations, declined });
      }
      if (event.type === "passages") ({ passages } = event);
      if (event.type === "text") turn.answer += event.text;
      if (event.type === "reasoning") turn.reasoning += event.text;
      if (event.type === "citation") turn.citations.push(event.citation);
      progress(event.type === "passages" ? labels.readingPassages(figure(passages.length)) : "…");
    }
  }

  waysOut(turn, failure) {
    return failure?.kind === "empty" ? [[labels.addDocuments, () => find("#picker").click()]] : [];
  }
}
