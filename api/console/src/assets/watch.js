// Tells the gateway that a person is watching for approvals, so that calls wait for them, and notifies them of new ones.

import { PREFIX, ask, read } from "./client.js";

const RETRY_MS = 2_000;
/** More at once would flood the screen. */
const MAX_NOTIFICATIONS = 3;

/** @type {AbortController | null} */
let watching = null;
/** The pending approvals, each with its notification if it has one. @type {Map<string, Notification | null> | null} */
let known = null;

/** Browsers have notifications only on https and on localhost. */
const permission = () => (isSecureContext && "Notification" in window ? Notification.permission : "denied");

/** @param {string} id */
async function notify(id) {
  const path = `/approvals/${encodeURIComponent(id)}`;
  const { page } = await read(await ask(path));
  const body = page.querySelector(".card h2")?.textContent ?? "";
  const notification = new Notification("mcplane: a call waits for you", { body, tag: id });
  notification.addEventListener("click", () => window.open(PREFIX + path));
  return notification;
}

/** What was pending when the watch began is not news. @param {string[]} ids */
async function update(ids) {
  const before = known;
  const now = new Map(ids.map((id) => [id, before?.get(id) ?? null]));
  known = now;
  if (!before) return;
  for (const [id, notification] of before) if (!now.has(id)) notification?.close();
  if (permission() !== "granted") return;
  for (const id of ids.filter((id) => !before.has(id)).slice(-MAX_NOTIFICATIONS)) now.set(id, await notify(id));
}

/** Returns whether it is worth trying again. @param {AbortSignal} signal */
async function listen(signal) {
  const response = await ask("/approvals/watch", { signal });
  if (!response.ok || !response.body) return ![401, 403].includes(response.status);
  const chunks = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk = await chunks.read(); !chunk.done; chunk = await chunks.read()) {
    const lines = (unfinished + chunk.value).split("\n");
    unfinished = lines.pop() ?? "";
    const latest = lines.findLast((line) => line.startsWith("data:"));
    // A notification that fails must not end the watch.
    if (latest) await update(JSON.parse(latest.slice("data:".length)).ids).catch(() => {});
  }
  return true;
}

/** @param {AbortSignal} signal */
async function follow(signal) {
  known = null;
  while (!signal.aborted && (await listen(signal).catch(() => true))) {
    await new Promise((resume) => setTimeout(resume, RETRY_MS));
  }
}

/** A hidden tab counts only if it can notify. One tab watches for all, since they share six connections. */
export function watchWhileOfUse() {
  const button = document.querySelector("[data-notify]");
  if (button instanceof HTMLElement) button.hidden = permission() !== "default";
  if (!document.getElementById("pending") || (document.hidden && permission() !== "granted")) {
    watching?.abort();
    watching = null;
  } else if (!watching) {
    watching = new AbortController();
    const { signal } = watching;
    if (isSecureContext) navigator.locks.request(`mcplane.watch${PREFIX}`, { signal }, () => follow(signal)).catch(() => {});
    else follow(signal);
  }
}

export async function allowNotifications() {
  await Notification.requestPermission();
  watchWhileOfUse();
}
