// The pages work without this. It keeps them up to date, and adds keys.
"use strict";

const REFRESH_MS = 3000;
const PATIENCE_MS = 10000;
const STRAY_MS = 1500;
const shown = new Map();

async function refresh(part) {
  const answer = await fetch(part.dataset.refresh, {
    headers: { "X-Refresh": "1" },
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  if (answer.redirected) return location.assign("/login"); // the login has expired, so the patients leave the screen
  if (!answer.ok) throw new Error(answer.status);
  const html = await answer.text();
  if (html === shown.get(part)) return;
  shown.set(part, html);
  const focused = part.contains(document.activeElement) && document.activeElement.getAttribute("href");
  part.innerHTML = html;
  [...part.querySelectorAll("a")].find((link) => link.getAttribute("href") === focused)?.focus({ preventScroll: true });
}

async function keepUp() {
  const results = await Promise.allSettled([...document.querySelectorAll("[data-refresh]")].map(refresh));
  document.getElementById("offline").hidden = results.every((result) => result.status === "fulfilled");
  setTimeout(keepUp, REFRESH_MS);
}
setTimeout(keepUp, REFRESH_MS);

// Words that are typed outside any field must not decide a case. They undo what a key chose, and are ignored.
let strayUntil = 0;
let chosenByKey = null;

document.addEventListener("keydown", (event) => {
  const typing = event.target.matches("textarea, select, input:not([type=radio], [type=checkbox])");
  if (typing && event.key === "Escape") event.target.blur();
  if (typing || event.ctrlKey || event.metaKey || event.altKey || event.key.length > 1) return;
  const stray = event.timeStamp < strayUntil;
  const step = { j: 1, k: -1 }[event.key];
  const target = [...document.querySelectorAll("[data-key]")].find((element) => element.dataset.key === event.key);
  if (stray || !(step || target || event.key === " ")) {
    event.preventDefault();
    strayUntil = event.timeStamp + STRAY_MS;
    if (chosenByKey) chosenByKey.checked = false;
    event.target.blur();
  } else if (step) {
    const lines = [...document.querySelectorAll("a.line")];
    lines[Math.max(lines.indexOf(document.activeElement) + step, 0)]?.focus();
  } else if (target) {
    event.preventDefault();
    target.focus();
    if (target.matches("[type=radio]")) chosenByKey = target;
    if (target.matches("a, [type=radio]")) target.click(); // a button waits for Enter
  }
});

document.addEventListener("click", (event) => {
  const question = event.target.dataset?.confirm;
  if (question && !confirm(question)) event.preventDefault();
});
