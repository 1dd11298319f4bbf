// Orders that were sent and not answered. They outlast a reload, so that ordering the same again cannot order twice.

import { $ } from "./page.js";

const NAME = `orderbox-attempts-${$("main").dataset.customer}`;
const KEPT_MS = 24 * 3600 * 1000; // As long as the server promises to remember a key.

const load = () => JSON.parse(localStorage.getItem(NAME) ?? "[]").filter(({ at }) => Date.now() - at < KEPT_MS);
const save = (attempts) => localStorage.setItem(NAME, JSON.stringify(attempts));
// Without the total, since a price may have changed after the first attempt was accepted.
const identity = ({ items, payment_method, shipping_address }) =>
  JSON.stringify([items.map(({ sku, quantity }) => [sku, quantity]).sort(), payment_method, shipping_address]);

export const latestAttempt = () => load().at(-1);

/** The unanswered attempt at this same order, with its key and its body, or else a new one. */
export function attemptAt(order) {
  const earlier = load().find((attempt) => identity(attempt.order) === identity(order));
  if (earlier) return earlier;
  const attempt = { order, key: crypto.getRandomValues(new Uint32Array(4)).join("-"), at: Date.now() };
  save([...load(), attempt]);
  return attempt;
}

export const forget = ({ key }) => save(load().filter((attempt) => attempt.key !== key));
