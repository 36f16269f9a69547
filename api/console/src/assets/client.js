// Requests to the gateway. Each carries this browser's key, without which its cookie is worth nothing.

const KEY = "mcplane.key";

/** The path of the public URL, which is usually empty. Pages and scripts name the console's paths without it. */
export const PREFIX = new URL("..", import.meta.url).pathname.slice(0, -1);

/** The console's own path and query of an address. @param {{pathname: string, search: string}} address */
export function pathOf({ pathname, search }) {
  const hasPrefix = `${pathname}/`.startsWith(`${PREFIX}/`);
  return (hasPrefix ? pathname.slice(PREFIX.length) || "/" : pathname) + search;
}

const randomText = () => Array.from(crypto.getRandomValues(new Uint8Array(32)), (byte) => byte.toString(16).padStart(2, "0")).join("");

function key() {
  let key = localStorage.getItem(KEY);
  if (key === null) {
    key = randomText();
    localStorage.setItem(KEY, key);
  }
  return key;
}

/** @param {string} url @param {RequestInit} [options] */
export const ask = (url, options) =>
  fetch(PREFIX + url, { ...options, mode: "same-origin", headers: { ...options?.headers, "x-console-key": key() } });

/**
 * A browser sends a request again by itself when a connection breaks. The id lets the gateway refuse the copy.
 * @param {string} url @param {URLSearchParams} body
 */
export const post = (url, body) => ask(url, { method: "POST", body, headers: { "x-console-request": randomText() } });

/** What mcplane itself has said of a request. Any other failure leaves open whether the request has arrived. */
export class Refusal extends Error {}

/** @param {HTMLFormElement} form @param {HTMLElement | null} [button] */
export function fields(form, button) {
  return new URLSearchParams(Array.from(new FormData(form, button), ([name, value]) => [name, String(value)]));
}

/** Tells a control from its like in other rows, by what it would send. @param {Element} element */
export function mark(element) {
  const form = element.closest("form");
  return element.outerHTML + (form ? `${form.getAttribute("action")}?${fields(form)}` : "");
}

/**
 * What a response holds: where to go next, or markup.
 * @param {Response} response
 * @returns {Promise<{go: string | null, page: Document}>}
 */
export async function read(response) {
  const type = response.headers.get("content-type") ?? "";
  if (type.startsWith("application/problem+json")) throw new Refusal((await response.json()).detail);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  // A page of ours can have any status. Anything else is a proxy's.
  if (!response.ok && !page.querySelector("main#main")) {
    const status = `The request was answered with HTTP ${response.status}.`;
    throw response.status < 500 ? new Refusal(status) : new Error(status);
  }
  page.querySelector("noscript")?.remove();
  for (const link of page.querySelectorAll('a[href^="/"]')) link.setAttribute("href", PREFIX + link.getAttribute("href"));
  page.querySelectorAll("time").forEach(localize);
  return { go: response.headers.get("x-console-go"), page };
}

/** @param {HTMLTimeElement} element */
function localize(element) {
  const time = new Date(element.dateTime);
  const isToday = time.toDateString() === new Date().toDateString();
  element.title = element.textContent;
  element.textContent = time.toLocaleString([], isToday ? { timeStyle: "medium" } : { dateStyle: "medium", timeStyle: "short" });
}

/** Why a page could not be read. @param {unknown} error */
export const causeOf = (error) =>
  error instanceof Refusal ? error.message : "mcplane cannot be reached. Check that it is running, and try again.";

/** Shows a failure at the end of an element, in place of the last. @param {Element} place @param {string} text */
export function complain(place, text) {
  const notice = Object.assign(document.createElement("p"), { className: "notice bad complaint", role: "alert" });
  notice.textContent = text;
  place.querySelector(".complaint")?.remove();
  place.append(notice);
  notice.scrollIntoView({ block: "nearest" });
}
