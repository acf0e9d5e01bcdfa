// Dragging across a timeline zooms to that range, and a click opens the window under the pointer.
"use strict";

const SHORTEST_DRAG_PX = 6;

function shareAt(svg, event) {
  const box = svg.getBoundingClientRect();
  return Math.min(1, Math.max(0, (event.clientX - box.left) / box.width));
}

function timeAt(svg, share, round) {
  const [from, to] = [svg.dataset.from, svg.dataset.to].map(Number);
  return new Date(1000 * round(from + share * (to - from))).toISOString().replace(".000", "");
}

function drawSelection(left, right) {
  for (const band of document.querySelectorAll(".selection")) {
    band.setAttribute("x", `${100 * left}%`);
    band.setAttribute("width", `${100 * (right - left)}%`);
  }
}

document.addEventListener("pointerdown", (down) => {
  const svg = down.target.closest("svg[data-from]");
  if (!svg || down.button !== 0) return;
  const drag = new AbortController();
  const during = (name, act) => addEventListener(name, act, { signal: drag.signal });
  const bounds = (event) => [shareAt(svg, down), shareAt(svg, event)].sort((a, b) => a - b);
  function end() {
    drag.abort();
    drawSelection(0, 0);
  }
  during("dragstart", (event) => event.preventDefault());
  during("pointermove", (event) => drawSelection(...bounds(event)));
  during("pointercancel", end);
  during("keydown", ({ key }) => key === "Escape" && end());
  during("pointerup", (up) => {
    end();
    if (Math.abs(up.clientX - down.clientX) < SHORTEST_DRAG_PX) return;
    const [left, right] = bounds(up);
    // The end of a drag is also a click, which would open the window under it.
    svg.addEventListener("click", (click) => click.preventDefault(), { once: true });
    if (left < right) location.assign(`?from=${timeAt(svg, left, Math.floor)}&to=${timeAt(svg, right, Math.ceil)}`);
  });
});

// A stretch is many covered windows drawn as one, so its link is aimed as it is clicked.
function aim(event) {
  const link = event.target.closest("a[data-stretch]");
  if (!link) return;
  const svg = link.closest("svg");
  const [first, last] = link.dataset.stretch.split(" ");
  const [, at] = [first, timeAt(svg, shareAt(svg, event), Math.floor), last].sort();
  link.setAttribute("href", link.getAttribute("href").replace(/\?.*/, `?at=${at}`));
}

for (const name of ["click", "auxclick", "contextmenu"]) document.addEventListener(name, aim);
