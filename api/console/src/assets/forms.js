// Sends forms. A refusal is shown in place, so that nothing typed is lost.

import { Refusal, ask, causeOf, complain, fields, post, read } from "./client.js";
import { dropAllDrafts, dropDraft, keepDraft } from "./drafts.js";
import { here, open, refresh, targetOf, visit } from "./pages.js";
import { rearrange } from "./presses.js";
import { leaveFor } from "./signin.js";

const TOAST_MS = 4000;
const CREDENTIAL = /key|token|secret|passw|authorization|cookie/i;

const UNANSWERED = "No answer came from mcplane, so this may have taken effect. Check that before you send it again.";

/** @typedef {{url: string, body: URLSearchParams}} FormRequest */

/** What each form last sent. @type {WeakMap<HTMLFormElement, FormRequest>} */
const sent = new WeakMap();
/** The form of each request that waits for its answer, by what was sent. @type {Map<string, HTMLFormElement>} */
const underWay = new Map();

/** Narrows the live parts of the page to what a form asks for. @param {HTMLFormElement} form */
export async function filter(form) {
  const query = new URLSearchParams(Array.from(fields(form)).filter(([, value]) => value !== ""));
  history.replaceState(null, "", query.size ? `?${query}` : location.pathname);
  form.querySelector(".complaint")?.remove();
  form.ariaBusy = "true";
  await refresh().catch((error) => complain(form, causeOf(error)));
  form.ariaBusy = null;
}

/** @param {HTMLFormElement} form @param {HTMLElement | null} button */
export async function submit(form, button) {
  const question = button?.dataset.confirm;
  if (question && !confirm(question)) return;
  const url = button?.getAttribute("formaction") ?? form.getAttribute("action") ?? here();
  await send(form, { url, body: fields(form, button) }, button?.dataset.done);
}

/** Keeps what a form holds, and takes away an answer that no longer fits it. @param {HTMLFormElement} form */
export function noteEdit(form) {
  keepDraft(form);
  targetOf(form)?.querySelector("[data-until-edited]")?.remove();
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
 * @param {HTMLElement} card @param {FormRequest} decision
 */
async function resume(card, { url, body }) {
  const asker = document.forms.namedItem(card.dataset.answers ?? "");
  const asked = asker && sent.get(asker);
  // A card that an edit has taken away no longer shows what its form last sent.
  if (!card.isConnected) return;
  if (asker && asked && body.get("decision") === "allow") return send(asker, asked);
  const { page } = await read(await ask(url));
  rearrange(() => card.replaceChildren(page.querySelector(".card") ?? ""));
}

/**
 * A verdict on what the form no longer holds is dropped. Any other answer tells of something that has happened.
 * @param {HTMLFormElement} form @param {Document} answer @param {boolean} isLatest @param {boolean} isEdited
 */
function showAnswer(form, answer, isLatest, isEdited) {
  const target = targetOf(form);
  if (!isLatest || isEdited) answer.querySelector("[data-until-edited]")?.remove();
  if (!target || answer.body.children.length === 0) return;
  const note = Object.assign(document.createElement("p"), { className: "muted", textContent: "The answer to an earlier request:" });
  rearrange(() => {
    if (isLatest) target.prepend(...answer.body.children);
    else target.append(note, ...answer.body.children);
    target.scrollIntoView({ block: "nearest" });
  });
}

/** Goes where the gateway says, once a form has done its work. @param {string} go */
async function goOn(go) {
  // A sign-in page stays out of the history, since the address of a link holds its secret.
  const step = "signedIn" in document.body.dataset ? "pushState" : "replaceState";
  if (go === "" || go === here()) await open(here());
  else if (go.startsWith("/")) await open(go, step);
  else leaveFor(go);
}

/**
 * The same request is never under way twice. Another one need not wait for it.
 * @param {HTMLFormElement} form @param {FormRequest} request @param {string} [done] What to say if it works.
 */
async function send(form, request, done) {
  const key = `${request.url} ${request.body}`;
  if (underWay.has(key)) return;
  const began = visit;
  const card = form.closest("[data-answers]");
  const held = String(fields(form));
  const isEdited = () => !form.isConnected || String(fields(form)) !== held;
  sent.set(form, request);
  underWay.set(key, form);
  form.ariaBusy = "true";
  rearrange(() => {
    form.querySelector(".complaint")?.remove();
    targetOf(form)?.replaceChildren();
  });
  try {
    const response = await post(request.url, request.body);
    // If the session has ended, this shows the sign-in page. The form comes back afterwards.
    if (response.status === 401 && "signedIn" in document.body.dataset) await refresh().catch(() => {});
    const { go, page } = await read(response);
    if (go !== null) dropDraft(form);
    if (request.url === "/logout") dropAllDrafts();
    // The reader has gone on to another page.
    if (visit !== began) return;
    if (go === null) showAnswer(form, page, sent.get(form) === request, isEdited());
    else if (card instanceof HTMLElement) await resume(card, request);
    else await goOn(go);
    if (done) toast(done);
  } catch (error) {
    const cause = error instanceof Refusal ? error.message : UNANSWERED;
    // A live part may have been replaced meanwhile.
    if (!form.isConnected) complain(document.querySelector("main") ?? form, cause);
    else complain(form, isEdited() ? `About what was sent before your edit: ${cause}` : cause);
  } finally {
    underWay.delete(key);
    if (!Array.from(underWay.values()).includes(form)) form.ariaBusy = null;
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
