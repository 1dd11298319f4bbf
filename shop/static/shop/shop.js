// The products, the basket and the checkout.

import { $, api, cents, copyOf, decimal, money } from "./page.js";
import { track, trackFromAddress } from "./tracker.js";

const form = $("#checkout");
const shelf = new Map(); // For each SKU: its card, its quantity field and its price.
let nextPage = "/products";
let attempt = null; // The order that was last sent and has not been accepted: its body and its key.
let sending = false;

const basket = () => [...shelf].filter(([, { field }]) => field.valueAsNumber > 0);
const total = () => basket().reduce((sum, [, { field, price }]) => sum + price * Math.floor(field.valueAsNumber), 0);
const report = (error) => ($("#problem").textContent = error.message);

function showBasket() {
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

function showProduct({ sku, name, price, available }) {
  const { card, field } = shelf.get(sku) ?? addCard(sku);
  shelf.set(sku, { card, field, price: cents(price) });
  $("h2", card).textContent = name;
  $("b", card).textContent = money(cents(price));
  $("small", card).textContent = available ? `${available.toLocaleString("en")} left` : "Sold out";
  field.setAttribute("aria-label", `Quantity of ${name}`);
  $("[value='-1']", card).setAttribute("aria-label", `Remove one ${name}`);
  $("button[value='1']", card).setAttribute("aria-label", `Add one ${name}`);
}

async function showMore() {
  const { results, next } = await api(nextPage);
  results.forEach(showProduct);
  // Behind a proxy, the link may name the server's own address.
  nextPage = next && `/products${new URL(next).search}`;
  $("#more").hidden = !nextPage;
  if (!shelf.size) throw new Error("The shop has no products yet.");
}

async function refresh(skus) {
  const known = skus.filter((sku) => shelf.has(sku));
  await Promise.allSettled(known.map((sku) => api(`/products/${encodeURIComponent(sku)}`).then(showProduct)));
  showBasket();
}

function describeOrder() {
  const postal_code = form.elements.postal_code.value;
  const address = { name: "Test Customer", line1: "1 Test Street", city: "Testville", postal_code, country: "US" };
  return JSON.stringify({
    items: basket().map(([sku, { field }]) => ({ sku, quantity: field.valueAsNumber })),
    payment_method: form.elements.card.value,
    shipping_address: postal_code ? address : null,
    expected_total: decimal(total()),
  });
}

async function placeOrder() {
  if (!basket().length) throw new Error("Choose a product first.");
  const body = describeOrder();
  // The same basket keeps its key, so that trying again after a lost answer cannot order twice.
  if (attempt?.body !== body) attempt = { body, key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
  const order = await api("/orders", { method: "POST", body, headers: { "Idempotency-Key": attempt.key } });
  attempt = null;
  for (const { field } of shelf.values()) field.value = 0;
  showBasket();
  track(order);
  $("#tracker").focus();
}

form.oninput = showBasket;
form.onsubmit = async (event) => {
  event.preventDefault();
  if (sending) return;
  sending = true;
  $("#place").setAttribute("aria-disabled", "true");
  $("#problem").textContent = "";
  try {
    await placeOrder();
  } catch (error) {
    if (error.code === "price_changed") await refresh(basket().map(([sku]) => sku));
    report(error);
  } finally {
    sending = false;
    $("#place").removeAttribute("aria-disabled");
  }
};
$("#more").onclick = () => showMore().catch(report);
$("#tracker").addEventListener("ended", ({ detail: order }) => refresh(order.items.map(({ sku }) => sku)));

showBasket();
showMore().catch(report);
trackFromAddress();
