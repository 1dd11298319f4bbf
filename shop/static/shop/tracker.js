// Shows one order as it advances.

import { followOrder, isFinal } from "./order-stream.js";
import { $, api, cents, copyOf, money } from "./page.js";

const STEPS = [
  { title: "Placed", ahead: "", done: "The order is stored." },
  { title: "Confirmed", ahead: "Stock and payment come next.", done: "Stock is reserved and the card is authorized." },
  { title: "Shipped", ahead: "Then the charge, and the parcel.", done: "Paid for, and out of the warehouse." },
];
const REASONS = {
  out_of_stock: "There is not enough in stock. You pay nothing.",
  payment_declined: "The card was declined. You pay nothing.",
  timed_out: "It took too long. Any charge is refunded.",
  customer_request: "By you or by the shop. Any charge is refunded.",
  undeliverable: "The carrier refused the address. Your payment is refunded.",
};
const CONNECTION = { live: "Live", reconnecting: "Reconnecting…", refused: "Signed out. Reload the page to go on." };

const report = (error) => ($("#order-problem").textContent = error.message);
let following = null;

export function track(order) {
  following?.stop();
  const times = new Map([[1, order.created_at]]);
  let latest;

  function show(state) {
    latest = state;
    showState(state, times);
    if (isFinal(state)) $("#tracker").dispatchEvent(new CustomEvent("ended", { detail: order }));
  }

  async function onChange(state) {
    if (state.time) times.set(state.sequence, state.time);
    show(state);
    if (times.size >= state.sequence) return;
    // A snapshot says how far the order has come, but not when. Without the times, the steps are still right.
    const { results } = await api(`/orders/${order.id}/events`).catch(() => ({ results: [] }));
    for (const { sequence, time } of results) times.set(sequence, time);
    if (following === follower) showState(latest, times);
  }

  function onConnection(connection) {
    $("#connection").textContent = CONNECTION[connection];
    $("#connection").dataset.connection = connection;
  }

  const follower = (following = followOrder(order, { onChange, onConnection }));
  $("#cancel").onclick = () => {
    $("#order-problem").textContent = "";
    api(`/orders/${order.id}/cancel`, { method: "POST" }).then(follower.snapshot, report);
  };
  history.replaceState(null, "", `?order=${order.id}`);
  showReceipt(order);
  onChange(order);
}

/** Picks up the order in the page's address, so that a reload loses nothing. */
export function trackFromAddress() {
  const id = new URLSearchParams(location.search).get("order");
  if (!id) return;
  api(`/orders/${encodeURIComponent(id)}`).then((order) => following ?? track(order), report);
}

function showReceipt(order) {
  $("#no-order").hidden = true;
  $("#order").hidden = false;
  $("#order-problem").textContent = $("#connection").textContent = "";
  $("#order-id").textContent = order.id;
  $("#order-total").textContent = money(cents(order.total), order.currency);
  const lines = order.items.map(({ name, quantity, unit_price }) => {
    const line = copyOf("#line");
    line.firstChild.textContent = `${quantity} × ${name}`;
    line.lastChild.textContent = money(quantity * cents(unit_price), order.currency);
    return line;
  });
  $("#lines").replaceChildren(...lines);
}

function showState(state, times) {
  const cancellation = { title: "Cancelled", done: REASONS[state.cancel_reason], mark: "cancelled" };
  const steps = state.status === "cancelled" ? [...STEPS.slice(0, state.sequence - 1), cancellation] : STEPS;
  const items = steps.map(({ title, ahead, done, mark = "done" }, index) => {
    const item = copyOf("#step");
    const reached = index < state.sequence;
    const time = reached && times.get(index + 1);
    item.className = reached ? mark : index === state.sequence ? "next" : "";
    if (index + 1 === state.sequence) item.setAttribute("aria-current", "step");
    $("b", item).textContent = title;
    $("p", item).textContent = reached ? done : ahead;
    if (time) Object.assign($("time", item), { dateTime: time, textContent: new Date(time).toLocaleTimeString() });
    return item;
  });
  $("#steps").replaceChildren(...items);
  if ($("#status").textContent !== state.status) $("#status").textContent = $("#status").dataset.status = state.status;
  $("#cancel").parentElement.hidden = isFinal(state);
}
