// Keeps a page up to date by patching it in place, so that focus, scroll and typing survive.
"use strict";

const REFRESH_MS = 2000;
const LOG_CHARACTERS = 2_000_000;
const TERMINAL_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const parsed = async (reply) => new DOMParser().parseFromString(await reply.text(), "text/html");

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.matches("form[method=post] :is(input:not([type=hidden]), textarea)")) {
    // A field that the viewer has not changed follows the stored value.
    const typed = old.value === old.defaultValue ? fresh.defaultValue : old.value;
    if (old.defaultValue !== fresh.defaultValue) old.defaultValue = fresh.defaultValue;
    if (old.value !== typed) old.value = typed;
  }
  if (old.matches("[data-keep], input:not([type=hidden]), select, textarea")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || name === "aria-busy" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  patchChildren(old, fresh);
}

// Forms are matched by their address, so that a focused button is never reused for another action.
const keyOf = (node) => `${node.nodeName} ${node.getAttribute?.("id") ?? node.getAttribute?.("action") ?? ""}`;

function patchChildren(old, fresh) {
  const spare = Map.groupBy(old.childNodes, keyOf);
  const wanted = [...fresh.childNodes].map((child) => {
    const twin = spare.get(keyOf(child))?.shift();
    if (twin) patch(twin, child);
    return twin ?? child;
  });
  for (const child of [...spare.values()].flat()) child.remove();
  // Moving an element resets its state, so the text nodes are moved around the elements instead.
  const elements = wanted.filter((child) => child.nodeType === Node.ELEMENT_NODE);
  elements.forEach((child, n) => {
    if (old.children[n] !== child) old.insertBefore(child, old.children[n] ?? null);
  });
  let next = null;
  for (const child of wanted.reverse()) {
    const misplaced = child.parentNode !== old || child.nextSibling !== next;
    if (misplaced && child.nodeType !== Node.ELEMENT_NODE) old.insertBefore(child, next);
    next = child;
  }
}

const controls = () => [...document.querySelectorAll("main :is(button, a[href]):not([tabindex])")];
let pressed;

// If a button's own action removes it, the focus goes to whatever has taken its place.
function holdFocusAt(button) {
  pressed = { button, place: controls().indexOf(button) };
}

function restoreFocus(focused) {
  const replaced = !focused.isConnected && focused === pressed?.button;
  const target = replaced ? (controls()[pressed.place] ?? document.querySelector("main")) : focused;
  if (document.activeElement !== target) target.focus({ preventScroll: true });
}

function hasTyping() {
  const fields = document.querySelectorAll("form[method=post] :is(input, textarea)");
  return [...fields].some((field) => !field.matches("[type=checkbox], [type=radio]") && field.value !== field.defaultValue);
}

let newestRefresh = 0;

async function refresh() {
  const mine = ++newestRefresh;
  const offline = document.getElementById("offline");
  let page;
  try {
    const reply = await fetch(location.href, { signal: AbortSignal.timeout(15_000) });
    document.getElementById("signed-out").hidden = !reply.redirected;
    if (reply.redirected) return hasTyping() || location.assign(reply.url);
    if (reply.status >= 500) throw new Error(reply.statusText);
    page = await parsed(reply);
  } catch {
    offline.hidden = false;
    return;
  }
  if (mine !== newestRefresh) return;
  const focused = document.activeElement;
  offline.hidden = true;
  document.title = page.title;
  for (const part of ["header", "main"]) patch(document.querySelector(part), page.querySelector(part));
  restoreFocus(focused);
}

async function keepFresh() {
  while (document.querySelector("main[data-live]")) {
    await pause(REFRESH_MS);
    if (!document.hidden) await refresh();
  }
}

// This polls, because a stream for each open tab would use up the browser's connections.
async function followLog(log) {
  const decoder = new TextDecoder();
  let offset = Number(log.dataset.offset);
  let heldBack = "";
  for (let ended = false; !ended; await pause(700)) {
    const live = document.querySelector("main[data-live]");
    const reply = await fetch(`${log.dataset.source}?offset=${offset}`).catch(() => null);
    const bytes = reply?.ok && !reply.redirected && (await reply.arrayBuffer().catch(() => null));
    document.getElementById("log-fault").hidden = Boolean(bytes);
    if (!bytes) continue;
    ended = !live;
    offset += bytes.byteLength;
    const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    // A progress bar ends its lines with a bare CR. A last CR may yet turn out to begin a CRLF.
    const read = heldBack + decoder.decode(bytes, { stream: !ended });
    heldBack = read.endsWith("\r") ? "\r" : "";
    const text = read.replace(TERMINAL_CODES, "").replace(/\r+$/, "").replace(/\r+\n?/g, "\n");
    if (text) log.append(text.slice(-LOG_CHARACTERS));
    while (log.textContent.length > LOG_CHARACTERS) log.firstChild.remove();
    if (atEnd) log.scrollTop = log.scrollHeight;
  }
}

function searchAsTyped(form) {
  let timer;
  form.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(() => {
      history.replaceState(null, "", `?${new URLSearchParams(new FormData(form))}`);
      refresh();
    }, 150);
  });
}

keepFresh();
document.querySelectorAll("#log").forEach(followLog);
document.querySelectorAll("form[role=search]").forEach(searchAsTyped);
