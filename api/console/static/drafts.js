// What a long form does while it is filled in: it hides what does not apply, previews the result,
// and keeps what was typed for the Back button.
"use strict";

const PREVIEW_MS = 150;
const RETRY_MS = 3000;

// `data-when="repeat daily weekly"` shows a field while `repeat` has one of those values.
function showWhatApplies(form) {
  for (const part of form.querySelectorAll("[data-when]")) {
    const [name, ...values] = part.dataset.when.split(" ");
    part.hidden = !values.includes(form.elements[name].value);
  }
  for (const field of form.querySelectorAll("[data-when] [name]")) field.disabled = Boolean(field.closest("[hidden]"));
}

function previewAsTyped(form) {
  let timer;
  let newest = 0;
  const panel = document.getElementById("preview");
  const outdated = document.getElementById("outdated");
  // Such a button works only while the preview shows what the form would do now.
  const guarded = form.querySelector("[data-after-preview]");
  async function preview() {
    const mine = newest;
    const reply = await post(`${form.getAttribute("action")}/preview`, new FormData(form)).catch(() => null);
    const html = reply?.ok && (await reply.text().catch(() => null));
    if (mine !== newest) return;
    outdated.hidden = Boolean(html);
    panel.innerHTML = html || "";
    panel.removeAttribute("aria-busy");
    for (const note of panel.querySelectorAll("[data-refusal]")) {
      note.textContent = inOwnWords(form, { field: note.dataset.refusal, detail: note.textContent });
    }
    if (guarded) guarded.disabled = !form.querySelector("[data-ready]");
    if (!html) timer = setTimeout(preview, RETRY_MS);
  }
  function changed() {
    newest++;
    if (guarded) guarded.disabled = true;
    panel.setAttribute("aria-busy", "true");
    showWhatApplies(form);
    clearTimeout(timer);
    timer = setTimeout(preview, PREVIEW_MS);
  }
  form.addEventListener("input", changed);
  addEventListener("pageshow", changed);
  showWhatApplies(form);
}

// The draft includes hidden fields, so that it is refused if the schedule has been edited since.
// No script may choose a file, so that alone is not kept.
function keepDraft(form) {
  const place = `draft ${location.href}`;
  const fields = [...form.querySelectorAll("[name]:not([type=file])")];
  const propertyOf = (field) => (field.matches("[type=checkbox], [type=radio]") ? "checked" : "value");
  const keyOf = (field) => `${field.name} ${fields.filter(({ name }) => name === field.name).indexOf(field)}`;
  if (performance.getEntriesByType("navigation")[0].type === "back_forward") {
    const draft = new Map(JSON.parse(sessionStorage.getItem(place)));
    for (const field of fields) field[propertyOf(field)] = draft.get(keyOf(field)) ?? field[propertyOf(field)];
  }
  addEventListener("pagehide", () => {
    const wasSent = form.hasAttribute("aria-busy");
    const draft = wasSent ? [] : fields.map((field) => [keyOf(field), field[propertyOf(field)]]);
    sessionStorage.setItem(place, JSON.stringify(draft));
  });
}

// The values are fetched as the button is pressed, since the latest window changes with each tick.
async function fillIn(button) {
  const { form } = button;
  const reply = await post(button.dataset.fill, new FormData(form)).catch(() => null);
  const answer = await reply?.json().catch(() => null);
  if (!(answer && reply.ok)) return refuse(form, answer ?? { detail: "Tickbook did not answer." });
  for (const [name, value] of Object.entries(answer)) form.elements[name].value = value;
}

document.addEventListener("click", ({ target }) => target.dataset?.fill && fillIn(target));
document.querySelectorAll("form[data-draft], form[data-preview]").forEach(keepDraft);
document.querySelectorAll("form[data-preview]").forEach(previewAsTyped);
