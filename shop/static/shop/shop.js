// The products, the basket and the checkout.

import { attemptAt, forget, latestAttempt } from "./attempts.js";
import { listOlder } from "./history.js";
import { $, api, cents, copyOf, decimal, money, nextPage } from "./page.js";
import { open, trackFromAddress } from "./tracker.js";

const STOCK_POLL_MS = 3000;

const form = $("#checkout");
const shelf = new Map(); // For each SKU: its card, its quantity field and its price.
const pagesShown = [];
let morePages = "/products";
let sending = false;
let justPlaced = false;

const basket = () => [...shelf].filter(([, { field }]) => field.valueAsNumber > 0);
const total = () => basket().reduce((sum, [, { field, price }]) => sum + price * Math.floor(field.valueAsNumber), 0);
const report = (error) => ($("#problem").textContent = error.message);

function showBasket() {
  if (basket().length) justPlaced = false;
  for (const { card, field } of shelf.values()) card.classList.toggle("chosen", field.valueAsNumber > 0);
  $("#total").textContent = money(total());
}

function addCard(sku) {
  const card = copyOf("#product");
  const field = $("input", card);
  $("use", card).setAttribute("href", document.getElementById(`picture-${sku}`) ? `#picture-${sku}` : "#picture");
  for (const button of card.querySelectorAll("button")) {
    button.onclick = () => {
      field.stepUp(Number(button.value));
      showBasket();
    };
  }
  $("#products").append(card);
  return { card, field };
}

function showStock({ sku, available }) {
  if (!shelf.has(sku)) return;
  $("small", shelf.get(sku).card).textContent = available ? `${available.toLocaleString("en")} left` : "Sold out";
}

function showProduct({ sku, name, price, available }) {
  const { card, field } = shelf.get(sku) ?? addCard(sku);
  shelf.set(sku, { card, field, price: cents(price) });
  $("h2", card).textContent = name;
  $("b", card).textContent = money(cents(price));
  showStock({ sku, available });
  field.setAttribute("aria-label", `Quantity of ${name}`);
  $("[value='-1']", card).setAttribute("aria-label", `Remove one ${name}`);
  $("button[value='1']", card).setAttribute("aria-label", `Add one ${name}`);
}

async function showMore() {
  const address = morePages;
  const page = await api(address);
  page.results.forEach(showProduct);
  pagesShown.push(address);
  morePages = nextPage("/products", page);
  $("#more").hidden = !morePages;
  if (!shelf.size) throw new Error("The shop has no products yet.");
}

// Inventory hears of an order's end some time after we do. Prices are left alone, so none changes unannounced.
const refreshStock = () =>
  Promise.allSettled(pagesShown.map((address) => api(address).then(({ results }) => results.forEach(showStock))));

async function watchStock() {
  if (!document.hidden) await refreshStock();
  setTimeout(watchStock, STOCK_POLL_MS);
}

async function refresh(skus) {
  const known = skus.filter((sku) => shelf.has(sku));
  await Promise.allSettled(known.map((sku) => api(`/products/${encodeURIComponent(sku)}`).then(showProduct)));
  showBasket();
}

function describeOrder() {
  const postal_code = form.elements.postal_code.value;
  const address = { name: "Test Customer", line1: "1 Test Street", city: "Testville", postal_code, country: "US" };
  return {
    items: basket().map(([sku, { field }]) => ({ sku, quantity: field.valueAsNumber })),
    payment_method: form.elements.card.value,
    shipping_address: postal_code ? address : null,
    expected_total: decimal(total()),
  };
}

function restoreUnanswered() {
  const order = latestAttempt()?.order;
  if (!order?.items.every(({ sku }) => shelf.has(sku)) || basket().length) return;
  for (const { sku, quantity } of order.items) shelf.get(sku).field.value = quantity;
  form.elements.card.value = order.payment_method;
  form.elements.postal_code.value = order.shipping_address?.postal_code ?? "";
  showBasket();
  report(new Error("We had no answer to this order. Place it again as it is; it will not be placed twice."));
}

async function placeOrder() {
  if (!basket().length) throw new Error("Choose a product first.");
  const attempt = attemptAt(describeOrder());
  const request = { method: "POST", body: JSON.stringify(attempt.order), headers: { "Idempotency-Key": attempt.key } };
  const order = await api("/orders", request).catch((error) => {
    if (error.status === 400 || error.code === "price_changed") forget(attempt); // These prove that there is no order.
    throw error;
  });
  forget(attempt);
  for (const { field } of shelf.values()) field.value = 0;
  showBasket();
  justPlaced = true;
  open(order);
  $("#tracker").focus();
}

form.oninput = showBasket;
form.onsubmit = async (event) => {
  event.preventDefault();
  if (sending || justPlaced) return; // The second half of a double click.
  sending = true;
  $("#place").setAttribute("aria-disabled", "true");
  $("#problem").textContent = "";
  try {
    await placeOrder();
  } catch (error) {
    if (error.code === "price_changed") {
      await refresh(basket().map(([sku]) => sku));
      error.message = `A price has changed, so nothing was ordered. The total is now ${money(total())}.`;
    }
    report(error);
  } finally {
    sending = false;
    $("#place").removeAttribute("aria-disabled");
  }
};
// In a field, Enter would submit the form, and so charge the card.
form.onkeydown = (event) => {
  if (event.key === "Enter" && event.target.matches("input")) event.preventDefault();
};
$("#more").onclick = () => showMore().catch(report);
$("#older").onclick = () => listOlder().catch(report);
$("#orders").onclick = (event) => {
  const link = event.target.closest("a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (link.href !== location.href) history.pushState(null, "", link.href);
  trackFromAddress();
  $("#tracker").focus();
};
$("#tracker").addEventListener("ended", refreshStock);
window.onpopstate = trackFromAddress;

showBasket();
showMore().then(restoreUnanswered).catch(report);
listOlder().catch(report);
trackFromAddress();
setTimeout(watchStock, STOCK_POLL_MS);
