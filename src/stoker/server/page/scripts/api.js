// Requests to the server. Addresses are relative, so that it can be served under a prefix.

import { forThisTab } from "./storage.js";

const KINDS = { 401: "key", 413: "large", 429: "busy", 503: "unready" };
const TYPES = { rate_limit_error: 429, server_error: 500 }; // an error inside a stream has no status

let key = forThisTab.read("key");

export function setKey(text) {
  key = text;
  forThisTab.write("key", text);
}

/** `kind` is one of `labels.failures`, and the message is the server's. */
export class Failure extends Error {
  constructor(kind, message = "") {
    super(message);
    this.kind = kind;
  }
}

function refusal(error, status = TYPES[error.type]) {
  if (error.code === "context_length_exceeded") return new Failure("context", error.message);
  return new Failure(KINDS[status] ?? (status >= 500 ? "broken" : "refused"), error.message);
}

function lost() {
  throw new Failure("gone");
}

/** A file is sent as it is, and any other body as JSON. */
export async function request(path, { body, method = body ? "POST" : "GET", signal } = {}) {
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  if (body) headers["Content-Type"] = body instanceof Blob ? "application/octet-stream" : "application/json";
  const sent = body instanceof Blob ? body : JSON.stringify(body);
  const response = await fetch(path, { method, headers, body: sent, signal, cache: "no-store" }).catch(lost);
  if (response.ok) return response;
  const answer = await response.json().catch(() => null);
  const error = typeof answer?.error === "string" ? { message: answer.error } : answer?.error; // Ollama's is a string
  throw refusal({ message: `HTTP ${response.status}`, ...error }, response.status);
}

export const requestJson = async (path, options) => (await request(path, options)).json().catch(lost);

/** A header is ASCII, so the server writes other characters as Python's escapes. */
export function warningsOf(response) {
  const character = (escape) => String.fromCodePoint(parseInt(escape.slice(2), 16));
  const warning = response.headers.get("Stoker-Warning");
  return warning ? [warning.replace(/\\(x[89a-f][\da-f]|u[\da-f]{4}|U000[\da-f]{5})/g, character)] : [];
}

/** Tries once more if a key is wanted and `askForKey` gets one. */
export async function withKey(action, askForKey) {
  try {
    return await action();
  } catch (error) {
    if (error.kind === "key" && (await askForKey())) return action();
    throw error;
  }
}

/** A stream's reader returns at the last line that it expects, so an end is a loss. */
export async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let begun = ""; ;) {
    const { value, done } = await reader.read().catch(lost);
    if (done) lost();
    const whole = (begun + value).split("\n");
    begun = whole.pop();
    yield* whole;
  }
}

/** The objects of a stream of server-sent events. */
export async function* events(response) {
  for await (const line of lines(response)) {
    if (!line.startsWith("data:")) continue;
    const data = line.slice("data:".length).trim();
    if (data === "[DONE]") return;
    const event = JSON.parse(data);
    if (event.error) throw refusal(event.error);
    yield event;
  }
}
