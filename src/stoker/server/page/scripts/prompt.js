// What the model is sent of a chat, and how much of that fits its context.

import { requestJson } from "./api.js";
import { chosenModel, setting } from "./settings.js";

/** A message that the server refused might well be refused again. */
export const isUnseen = (turn) => turn.state === "failed" && !turn.answer;

/** Templates want roles to alternate, so a message with no answer goes with the next one. */
export function messagesOf(earlier, last, imagePart = (url) => ({ type: "image_url", image_url: { url } })) {
  const system = setting("system").toWellFormed();
  const messages = system.trim() ? [{ role: "system", content: system }] : [];
  let unanswered = [];
  for (const turn of [...earlier.filter((turn) => !isUnseen(turn)), last]) {
    unanswered.push(turn);
    if (turn !== last && !turn.answer) continue;
    const text = unanswered.map(({ question }) => question).join("\n\n");
    const images = unanswered.flatMap(({ images }) => images).map((url) => imagePart(url));
    messages.push({ role: "user", content: images.length ? [...images, { type: "text", text }] : text });
    if (turn !== last) messages.push({ role: "assistant", content: turn.answer });
    unanswered = [];
  }
  return messages;
}

export async function promptLength(earlier, last) {
  const all = messagesOf(earlier, last, (data) => ({ type: "image", source: { type: "base64", data } }));
  const [system, messages] = all[0].role === "system" ? [all[0].content, all.slice(1)] : [undefined, all];
  const body = { model: chosenModel()?.id, system, messages };
  return (await requestJson("v1/messages/count_tokens", { body })).input_tokens;
}

/** The fewest turns to leave out, and at least one more than before, so that half the context is free. */
export async function skipsThatFit(earlier, last) {
  let [low, high] = [last.skips + 1, earlier.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    const length = await promptLength(earlier.slice(middle), last).catch(() => Infinity);
    if (2 * length <= chosenModel()?.context) high = middle;
    else low = middle + 1;
  }
  return low;
}
