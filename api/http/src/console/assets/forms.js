// Sends forms. A refusal is shown in place, so that nothing typed is lost.

import { ask, complain, fields, read } from "./client.js";
import { here, open, refresh } from "./pages.js";

const TOAST_MS = 4000;
const CREDENTIAL = /key|token|secret|passw|authorization|cookie/i;

/** What each form last sent. @type {WeakMap<HTMLFormElement, {url: string, body: URLSearchParams}>} */
const sent = new WeakMap();

/** Narrows the live parts of the page to what a form asks for. @param {HTMLFormElement} form */
export async function filter(form) {
  const query = new URLSearchParams(Array.from(fields(form)).filter(([, value]) => value !== ""));
  history.replaceState(null, "", query.size ? `?${query}` : location.pathname);
  form.querySelector(".complaint")?.remove();
  form.ariaBusy = "true";
  await refresh().catch((error) => complain(form, error));
  form.ariaBusy = null;
}

/** @param {HTMLFormElement} form @param {HTMLElement | null} button */
export async function submit(form, button) {
  const question = button?.dataset.confirm;
  if (form.ariaBusy || (question && !confirm(question))) return;
  const url = button?.getAttribute("formaction") ?? form.getAttribute("action") ?? here();
  sent.set(form, { url, body: fields(form, button) });
  await send(form, button?.dataset.done);
}

/** Takes away an answer that no longer fits what the form holds. @param {HTMLFormElement} form */
export function withdraw(form) {
  document.getElementById(form.dataset.target ?? "")?.querySelector("[data-until-edited]")?.remove();
}

/** Confirms what the page itself would not show. @param {string} text */
function toast(text) {
  const notice = Object.assign(document.createElement("p"), { className: "notice info toast", role: "status" });
  document.querySelector("main")?.append(notice);
  notice.textContent = text;
  setTimeout(() => notice.remove(), TOAST_MS);
}

/**
 * Follows a decision on a card that another form's request raised. What is sent again is that request, since it is what
 * the card showed.
 * @param {HTMLElement} card @param {string} url @param {boolean} isAllowed
 */
async function resume(card, url, isAllowed) {
  const asker = document.forms.namedItem(card.dataset.answers ?? "");
  if (asker && isAllowed) return send(asker);
  const { page } = await read(await ask(url));
  card.replaceChildren(page.querySelector(".card") ?? "");
}

/** @param {HTMLFormElement} form @param {string} [done] What to say if it works. */
async function send(form, done) {
  const [request, shown] = [sent.get(form), document.body];
  if (!request) return;
  const { url, body } = request;
  const target = document.getElementById(form.dataset.target ?? "");
  form.querySelector(".complaint")?.remove();
  target?.replaceChildren();
  form.ariaBusy = "true";
  try {
    const { go, page } = await read(await ask(url, { method: "POST", body }));
    // The reader has gone on to another page.
    if (!shown.isConnected) return;
    const card = form.closest("[data-answers]");
    if (go === null) {
      target?.replaceChildren(...page.body.childNodes);
      target?.scrollIntoView({ block: "nearest" });
    } else if (card instanceof HTMLElement) {
      await resume(card, url, body.get("decision") === "allow");
    } else if (go === "" || go === here()) {
      await open(here());
    } else if (go.startsWith("/")) {
      await open(go, "pushState");
    } else {
      location.assign(go);
    }
    if (done) toast(done);
  } catch (error) {
    // A live part may have been replaced meanwhile.
    complain(form.isConnected ? form : (document.querySelector("main") ?? form), error);
  } finally {
    form.ariaBusy = null;
  }
}

/** Copies the text of an element, or selects it where the clipboard is out of reach. @param {HTMLElement} button */
export async function copy(button) {
  const source = document.getElementById(button.dataset.copy ?? "");
  if (!source) return;
  try {
    await navigator.clipboard.writeText(source.textContent);
    button.textContent = "Copied";
  } catch {
    getSelection()?.selectAllChildren(source);
  }
}

/** @param {HTMLElement} button */
export function addRow(button) {
  const template = button.closest("fieldset")?.querySelector("template");
  template?.before(document.importNode(template.content, true));
  const name = template?.previousElementSibling?.querySelector("[name=row-name]");
  if (name instanceof HTMLElement) name.focus();
}

/** @param {HTMLElement} button */
export function removeRow(button) {
  const next = button.closest("fieldset")?.querySelector("[data-add-row]");
  button.parentElement?.remove();
  if (next instanceof HTMLElement) next.focus();
}

/** Hides a row's value while it is marked as a secret. @param {HTMLInputElement} box */
export function mask(box) {
  const value = box.closest(".setting")?.querySelector("input[name=row-value]");
  value?.setAttribute("type", box.checked ? "password" : "text");
}

/**
 * Ticks the box of a new row whose name sounds like a credential. A plain value can be read, and is not redacted.
 * @param {HTMLInputElement} name
 */
export function suggestSecret(name) {
  const box = name.closest(".setting")?.querySelector("[name=row-secret]");
  if (!(box instanceof HTMLInputElement) || name.defaultValue || !CREDENTIAL.test(name.value)) return;
  box.checked = true;
  mask(box);
}
