// Sends forms without leaving the page, so that a refusal loses nothing that was typed.
"use strict";

const NOTICE_MS = 6000;
const DOUBLE_CLICK_MS = 1000;
const FOLLOW_MS = 1000;
const QUEUED = "Accepted. It takes effect when a worker has carried it out.";
const UNANSWERED = "Tickbook did not answer. Check whether it took effect before you try again.";
const UNREADABLE = "file: it has changed on disk, or is gone; choose it again";

const tokenIn = (page) => page.querySelector("meta[name=csrf-token]");

// Signing in again in another tab changes the token. The new one is fetched without a reload.
async function post(address, body) {
  const attempt = () => fetch(address, { method: "POST", body, headers: { "X-CSRF-Token": tokenIn(document).content } });
  const reply = await attempt();
  if (reply.status !== 403 || (await reply.clone().json()).code !== "csrf") return reply;
  tokenIn(document).content = tokenIn(await parsed(await fetch(location.href))).content;
  return attempt();
}

let noticeTimer;

function notify(text, isFault = false) {
  const toast = document.getElementById("toast");
  toast.textContent = text;
  toast.classList.toggle("bad", isFault);
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (toast.textContent = ""), isFault ? 2 * NOTICE_MS : NOTICE_MS);
}

const shownFields = (form) =>
  [...form.querySelectorAll("[name]:not([type=hidden])")].filter((field) => !field.closest("[hidden]"));
const labelOf = (field) => field?.closest(".field")?.querySelector("legend, span").textContent;

// Finds the field whose name is the longest prefix of the path, such as `notify` for `notify.0`.
// Where several rows have that field, the number in the path picks the row.
function fieldAt(form, path) {
  const found = shownFields(form)
    .filter((field) => `${path}.`.startsWith(`${field.name}.`))
    .sort((a, b) => b.name.length - a.name.length);
  return found[path?.match(/\.(\d+)/)?.[1]] ?? found[0];
}

// The API's names for fields are replaced by their labels. A key inside a field is still named.
function inOwnWords(form, { field: path, detail }) {
  const labels = new Map(shownFields(form).map((field) => [field.name, labelOf(field)]));
  const named = (word, name) => (/[`_]/.test(word) && labels.get(name) ? `“${labels.get(name)}”` : word);
  const field = fieldAt(form, path);
  const own = labelOf(field) && detail.startsWith(`${path}: `);
  const key = own ? path.slice(field.name.length + 1).replace(/^\d+.*/, "") : "";
  const rest = detail.slice(own ? path.length : 0).replace(/`?(\w+)`?/g, named);
  const text = own ? `${labelOf(field)}${key && `, key ${key}`}${rest}` : rest;
  return text[0].toUpperCase() + text.slice(1);
}

function refuse(form, problem) {
  const field = fieldAt(form, problem.field);
  const place = field?.closest(".field")?.querySelector(".fault") ?? form.querySelector(".fault:not(.field *)");
  if (place) place.textContent = inOwnWords(form, problem);
  else notify(inOwnWords(form, problem), true);
  field?.setAttribute("aria-invalid", "true");
  field?.closest("details")?.setAttribute("open", "");
  field?.focus();
  place?.scrollIntoView({ block: "nearest" });
}

// The dialog holds no form, so that a stray Enter cannot close it.
function reveal({ notice, secret }) {
  const dialog = document.getElementById("secret");
  const field = dialog.querySelector("input");
  const [copy, done] = dialog.querySelectorAll("button");
  dialog.querySelector("p").textContent = notice;
  field.value = secret;
  copy.textContent = "Copy";
  copy.onclick = () => {
    field.select();
    // The newer clipboard API is missing over plain HTTP.
    if (document.execCommand("copy")) copy.textContent = "Copied";
  };
  done.onclick = () => dialog.close();
  dialog.onclose = () => (field.value = "");
  dialog.showModal();
  field.select();
}

// Unlike a notice, a warning stays for as long as the page does, since it has a remedy to copy.
function warn(textContent) {
  const note = Object.assign(document.createElement("p"), { className: "note warn", textContent });
  document.getElementById("warnings").append(note);
}

async function conclude(form, done) {
  if (done.location) {
    sessionStorage.setItem("notice", done.notice ?? "");
    sessionStorage.setItem("warnings", JSON.stringify(done.warnings ?? []));
    return location.assign(done.location);
  }
  await refresh();
  if (done.secret) reveal(done);
  else notify(done.notice);
  form.reset();
  form.removeAttribute("aria-busy");
}

const isReadable = (file) => file.arrayBuffer().then(() => true, () => false);

async function send(form, button) {
  const values = new FormData(form, button);
  for (const field of form.querySelectorAll("[aria-invalid]")) field.removeAttribute("aria-invalid");
  for (const fault of form.querySelectorAll(".fault")) fault.replaceChildren();
  form.setAttribute("aria-busy", "true");
  const reply = await post(form.getAttribute("action"), values).catch(() => null);
  const answer = await reply?.json().catch(() => null);
  if (answer && reply.status === 202) {
    sessionStorage.setItem("command", answer.id);
    setTimeout(followCommand, FOLLOW_MS);
    const stays = form.matches("main[data-live] form:not([data-draft])");
    const location = !stays && `/schedules/${answer.schedule_id}`;
    return conclude(form, { notice: QUEUED, location, warnings: answer.warnings });
  }
  if (answer && reply.ok) return conclude(form, answer);
  const unreadable = !reply && values.has("file") && !(await isReadable(values.get("file")));
  form.removeAttribute("aria-busy");
  refuse(form, answer ?? (unreadable ? { field: "file", detail: UNREADABLE } : { detail: UNANSWERED }));
}

// A queued command is followed from page to page, since it may yet be refused.
async function followCommand() {
  const id = sessionStorage.getItem("command");
  if (!id) return;
  const reply = await fetch(`/commands/${id}`).catch(() => null);
  const command = await reply?.json().catch(() => null);
  if (sessionStorage.getItem("command") !== id) return;
  if (!reply || reply.status >= 500 || command?.state === "QUEUED") return setTimeout(followCommand, FOLLOW_MS);
  sessionStorage.removeItem("command");
  if (command?.refusal) notify(`Refused: ${command.refusal.message}.`, true);
  else if (command?.state === "DONE") notify("Your change has taken effect.");
}

// An action can put another button in its own place, as Pause does with Resume. Action buttons
// are therefore switched off for a moment, so that the second half of a double click does nothing.
function suspendActions() {
  document.body.classList.add("acting");
  setTimeout(() => document.body.classList.remove("acting"), DOUBLE_CLICK_MS);
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.getAttribute("method") !== "post") return;
  event.preventDefault();
  if (form.matches("[aria-busy], .acting .action")) return;
  if (form.dataset.confirm && !confirm(form.dataset.confirm)) return;
  if (form.matches(".action")) suspendActions();
  holdFocusAt(event.submitter);
  send(form, event.submitter);
});

document.addEventListener("input", ({ target }) => {
  for (const box of target.form?.elements ?? []) {
    if (box.name === target.dataset.selects) box.checked = target.checked;
  }
  if (target.type !== "file") return;
  const most = Number(target.dataset.mostBytes);
  const advice = `This file is past ${most / 2 ** 20} MiB. Store it with: tickbook script put`;
  target.setCustomValidity(target.files[0]?.size > most ? advice : "");
});

// The browser cannot point at a field inside a closed section.
document.addEventListener("invalid", ({ target }) => target.closest("details")?.setAttribute("open", ""), true);

// The Back button can restore a form as it was while being sent, so its busy mark is cleared.
addEventListener("pageshow", () => {
  for (const form of document.querySelectorAll("form[aria-busy]")) form.removeAttribute("aria-busy");
});

// Until the viewer chooses a zone, the browser's own is the best guess.
async function adoptBrowserZone() {
  const timezone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const reply = await post("/settings/zone", new URLSearchParams({ timezone }));
  if (reply.ok) location.reload();
}

if (document.body.hasAttribute("data-needs-zone")) adoptBrowserZone();
notify(sessionStorage.getItem("notice") ?? "");
sessionStorage.removeItem("notice");
JSON.parse(sessionStorage.getItem("warnings") ?? "[]").forEach(warn);
sessionStorage.removeItem("warnings");
setTimeout(followCommand, FOLLOW_MS);
