// Follows one order through lost, repeated and reordered events. It depends on nothing: copy it.

export const isFinal = (state) => state.status === "shipped" || state.status === "cancelled";

/** The rules, without a network. A state is an event or an order: both have `sequence` and `status`. */
export class OrderState {
  #ahead = new Map();
  #onChange;

  constructor(order, onChange) {
    this.current = order;
    this.#onChange = onChange;
  }

  /** Whether events are waiting for one that has not arrived. */
  get hasGap() {
    return this.#ahead.size > 0;
  }

  /** Drops what is at or below the last number, applies the next, and buffers what is ahead. */
  event(event) {
    if (!this.#isNews(event)) return;
    if (event.sequence === this.current.sequence + 1) this.#apply(event);
    else this.#ahead.set(event.sequence, event);
  }

  /** Takes a whole order only if it is newer: a slow answer can arrive after the events that followed it. */
  snapshot(order) {
    if (this.#isNews(order)) this.#apply(order);
  }

  #isNews(state) {
    return !isFinal(this.current) && state.sequence > this.current.sequence;
  }

  #apply(state) {
    this.current = state;
    for (const [sequence, event] of this.#ahead) if (!this.#isNews(event)) this.#ahead.delete(sequence);
    this.#onChange(state);
    const next = this.#ahead.get(state.sequence + 1);
    if (next) this.#apply(next);
  }
}

/**
 * Calls `onChange` with each state after `order`, until one is final or `stop` is called.
 * `onConnection` gets "live", "reconnecting", or "refused" if the session has ended or the order is not ours.
 */
export function followOrder(order, { onChange, onConnection = () => {}, retryMs = 500, silenceMs = 30_000 }) {
  const url = (route) => `/orders/${order.id}/${route}?after=${state.current.sequence}`;
  let source, timer;
  let failures = 0;
  let stopped = isFinal(order);

  const state = new OrderState(order, (current) => {
    if (stopped) return;
    if (isFinal(current)) stop();
    onChange(current);
  });

  function connect() {
    hangUp();
    source = new EventSource(url("stream"));
    source.onopen = () => {
      failures = 0;
      onConnection("live");
    };
    source.onmessage = ({ data }) => {
      state.event(JSON.parse(data));
      if (state.hasGap) replay();
    };
    source.onerror = reconnect;
    // A dead connection can look like a quiet one for ever, and a lost event shows no gap until another follows.
    timer = setTimeout(connect, silenceMs);
  }

  // An EventSource would resume after the last event received, not the last applied, and gives up on a 502.
  function reconnect() {
    if (stopped) return;
    hangUp();
    // At random, so that a restarted server does not get all its clients back in the same moment.
    timer = setTimeout(connect, Math.min(retryMs * 2 ** failures++, 10_000) * (0.5 + Math.random()));
    onConnection("reconnecting"); // After the timer is set, so that a caller who stops here clears it.
    replay();
  }

  async function replay() {
    const response = await fetch(url("events")).catch(() => null);
    const history = response?.ok && (await response.json().catch(() => null));
    if (stopped) return;
    if (history) {
      for (const event of history.results) state.event(event);
    } else if ([401, 403, 404].includes(response?.status)) {
      stop();
      onConnection("refused");
    }
    // A new stream starts after the last event applied, so it fills the gap that this replay did not.
    if (state.hasGap && source) reconnect();
  }

  function hangUp() {
    clearTimeout(timer);
    source?.close();
    source = null;
  }

  function stop() {
    stopped = true;
    hangUp();
  }

  if (!stopped) connect();
  return { snapshot: (newer) => state.snapshot(newer), stop };
}
