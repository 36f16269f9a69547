// Keeps the forms that were filled in and not yet sent. Any field can hold a secret, so they stay in this tab's memory.

const MAX_DRAFTS = 20;

/** Each form's reader, and its markup as it came. @type {WeakMap<HTMLFormElement, string>} */
const keys = new WeakMap();
/** The oldest first. @type {Map<string, HTMLFormElement>} */
const drafts = new Map();

/** @param {HTMLFormElement} form */
export function keepDraft(form) {
  const key = keys.get(form);
  if (key === undefined) return;
  drafts.delete(key);
  drafts.set(key, form);
  for (const oldest of Array.from(drafts.keys()).slice(0, -MAX_DRAFTS)) drafts.delete(oldest);
}

/** @param {HTMLFormElement} form */
export function dropDraft(form) {
  drafts.delete(keys.get(form) ?? "");
}

export const dropAllDrafts = () => drafts.clear();
export const hasDrafts = () => drafts.size > 0;

/**
 * Deals with the forms that have just come. A draft takes the place only of the very form that it was made from, so it
 * never hides a change.
 * @param {boolean} restores Whether drafts come back, or the reader begins anew.
 */
export function receiveForms(restores) {
  const reader = document.body.dataset.signedIn;
  if (reader === undefined) return;
  for (const form of Array.from(document.forms)) {
    if (keys.has(form) || "filter" in form.dataset) continue;
    const key = JSON.stringify([reader, form.outerHTML]);
    keys.set(form, key);
    const draft = drafts.get(key);
    if (!restores) drafts.delete(key);
    else if (draft && !draft.isConnected) form.replaceWith(draft);
  }
}
