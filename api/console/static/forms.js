// Sends forms without leaving the page, so that a refusal loses nothing that was typed.
"use strict";

const NOTICE_MS = 6000;
const DOUBLE_CLICK_MS = 1000;
const FOLLOW_MS = 1000;
const QUEUED = "Accepted. It takes effect when a worker has carried it out.";
const UNANSWERED = "Tickbook did not answer. Check whether it took effect before you try again.";

function post(address, body) {
  const token = document.querySelector("meta[name=csrf-token]").content;
  return fetch(address, { method: "POST", body, headers: { "X-CSRF-Token": token } });
}

let noticeTimer;

function notify(text, isFault = false) {
  const toast = document.getElementById("toast");
  toast.textContent = text;
  toast.classList.toggle("bad", isFault);
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (toast.textContent = ""), isFault ? 2 * NOTICE_MS : NOTICE_MS);
}

// Finds the field whose name is the longest prefix of the path, such as `notify` for `notify.0`.
function fieldAt(form, path) {
  return [...form.querySelectorAll("[name]:not([type=hidden])")]
    .filter((field) => `${path}.`.startsWith(`${field.name}.`) && !field.closest("[hidden]"))
    .sort((a, b) => b.name.length - a.name.length)[0];
}

function refuse(form, problem) {
  const place = form.querySelector(".fault");
  const field = fieldAt(form, problem.field);
  const label = field?.closest(".field")?.querySelector("legend, span").textContent;
  const text = label ? problem.detail.replace(problem.field, () => label) : problem.detail;
  const sentence = text[0].toUpperCase() + text.slice(1);
  if (place) place.textContent = sentence;
  else notify(sentence, true);
  field?.setAttribute("aria-invalid", "true");
  field?.closest("details")?.setAttribute("open", "");
  field?.focus();
}

function reveal({ notice, secret }) {
  const dialog = document.getElementById("secret");
  const field = dialog.querySelector("input");
  dialog.querySelector("p").textContent = notice;
  field.value = secret;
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

async function send(form) {
  for (const field of form.querySelectorAll("[aria-invalid]")) field.removeAttribute("aria-invalid");
  form.querySelector(".fault")?.replaceChildren();
  form.setAttribute("aria-busy", "true");
  const reply = await post(form.getAttribute("action"), valuesOf(form)).catch(() => null);
  const answer = await reply?.json().catch(() => null);
  if (answer && reply.status === 202) {
    sessionStorage.setItem("command", answer.id);
    setTimeout(followCommand, FOLLOW_MS);
    const stays = document.querySelector("main[data-live]");
    return conclude(form, { notice: QUEUED, location: !stays && `/schedules/${answer.schedule_id}` });
  }
  if (answer && reply.ok) return conclude(form, answer);
  form.removeAttribute("aria-busy");
  refuse(form, answer ?? { detail: UNANSWERED });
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

function valuesOf(form, { withFile = true } = {}) {
  const values = new FormData(form);
  if (!withFile) values.delete("file");
  return values;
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
  send(form);
});

document.addEventListener("click", ({ target }) => {
  for (const [name, value] of Object.entries(JSON.parse(target.dataset?.fill ?? "{}"))) {
    target.form.elements[name].value = value;
  }
});

// The browser cannot point at a field inside a closed section.
document.addEventListener("invalid", ({ target }) => target.closest("details")?.setAttribute("open", ""), true);

// The Back button can restore a form as it was while being sent, so its busy mark is cleared.
addEventListener("pageshow", () => {
  for (const form of document.querySelectorAll("[aria-busy]")) form.removeAttribute("aria-busy");
});

// `data-when="repeat daily weekly"` shows a field while `repeat` has one of those values.
function showWhatApplies(form) {
  for (const part of form.querySelectorAll("[data-when]")) {
    const [name, ...values] = part.dataset.when.split(" ");
    part.hidden = !values.includes(form.elements[name].value);
    for (const field of part.querySelectorAll("[name]")) field.disabled = part.hidden;
  }
  const upload = form.elements.file;
  if (!upload) return;
  const most = Number(upload.dataset.mostBytes);
  const advice = `This file is past ${most / 2 ** 20} MiB. Store it with: tickbook script put`;
  upload.setCustomValidity(upload.files[0]?.size > most ? advice : "");
}

function previewAsTyped(form) {
  let timer;
  let newest = 0;
  // Such a button works only while the preview shows what the form would do now.
  const guarded = form.querySelector("[data-after-preview]");
  async function preview() {
    const mine = newest;
    const reply = await post(`${form.getAttribute("action")}/preview`, valuesOf(form, { withFile: false }));
    const html = await reply.text();
    if (!reply.ok || mine !== newest) return;
    document.getElementById("preview").innerHTML = html;
    if (guarded) guarded.disabled = !form.querySelector("[data-ready]");
  }
  function changed() {
    newest++;
    if (guarded) guarded.disabled = true;
    showWhatApplies(form);
    clearTimeout(timer);
    timer = setTimeout(preview, 150);
  }
  form.addEventListener("input", changed);
  addEventListener("pageshow", changed);
  showWhatApplies(form);
}

// Until the viewer chooses a zone, the browser's own is the best guess.
async function adoptBrowserZone() {
  const timezone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const reply = await post("/settings/zone", new URLSearchParams({ timezone }));
  if (reply.ok) location.reload();
}

document.querySelectorAll("form[data-preview]").forEach(previewAsTyped);
if (document.body.hasAttribute("data-needs-zone")) adoptBrowserZone();
notify(sessionStorage.getItem("notice") ?? "");
sessionStorage.removeItem("notice");
JSON.parse(sessionStorage.getItem("warnings") ?? "[]").forEach(warn);
sessionStorage.removeItem("warnings");
setTimeout(followCommand, FOLLOW_MS);
