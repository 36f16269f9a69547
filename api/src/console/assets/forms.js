// Sends forms. A refusal is shown in place, so that nothing typed is lost.

import { ask, complain, read } from "./client.js";
import { here, open, refresh } from "./pages.js";

/** @param {HTMLFormElement} form @param {HTMLElement | null} [button] */
function fields(form, button) {
  return new URLSearchParams(Array.from(new FormData(form, button), ([name, value]) => [name, String(value)]));
}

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
  const { body } = document;
  const url = button?.getAttribute("formaction") ?? form.getAttribute("action") ?? here();
  const target = document.getElementById(form.dataset.target ?? "");
  form.querySelector(".complaint")?.remove();
  target?.replaceChildren();
  form.ariaBusy = "true";
  try {
    const { go, page } = await read(await ask(url, { method: "POST", body: fields(form, button) }));
    // The reader has gone on to another page.
    if (!body.isConnected) return;
    const repeated = form.closest("[data-answers]")?.getAttribute("data-answers");
    if (go === null) {
      target?.replaceChildren(...page.body.childNodes);
      target?.scrollIntoView({ block: "nearest" });
    } else if (repeated) {
      // This form answered a question that another one's request raised.
      document.forms.namedItem(repeated)?.requestSubmit();
    } else if (go === "" || go === here()) {
      await open(here());
    } else if (go.startsWith("/")) {
      await open(go, "pushState");
    } else {
      location.assign(go);
    }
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
