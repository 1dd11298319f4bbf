// What the parts of the page share. Whatever comes from the server is shown through textContent, never as markup.

export const $ = (selector, within = document) => within.querySelector(selector);
export const copyOf = (template) => $(template).content.firstElementChild.cloneNode(true);

// Sums are made in whole cents, since 0.1 + 0.2 would not be the total that the server expects.
export const cents = (amount) => Number(amount.replace(".", ""));
export const decimal = (cents) => `${Math.floor(cents / 100)}.${String(cents % 100).padStart(2, "0")}`;
export const money = (cents, currency = $("main").dataset.currency) =>
  new Intl.NumberFormat("en", { style: "currency", currency, minimumFractionDigits: 2 }).format(cents / 100);

/** Returns the answer's body, or throws an error that has a message for people and the problem's `code`. */
export async function api(path, { headers, ...options } = {}) {
  const token = $("[name=csrfmiddlewaretoken]").value;
  const response = await fetch(path, {
    ...options,
    headers: { "Content-Type": "application/json", "X-CSRFToken": token, ...headers },
    signal: AbortSignal.timeout(20_000),
  }).catch(() => null);
  const body = await response?.json().catch(() => null);
  if (response?.ok && body) return body;
  if ([401, 403].includes(response?.status)) throw new Error("Your session has ended. Reload the page to sign in.");
  throw Object.assign(new Error(body?.detail ?? "The shop did not answer. It is safe to try again."), {
    code: body?.code,
  });
}
