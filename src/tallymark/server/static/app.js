// Keys, local times, filters that apply at once, and refreshing.

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const isField = (element) => element?.matches("textarea, select, input:not([type=checkbox])");

function localiseTimes(root) {
  for (const time of all("time", root)) {
    const moment = new Date(time.dateTime);
    const year = moment.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
    const parts = { year, month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" };
    time.textContent = moment.toLocaleString(undefined, { ...parts, hourCycle: "h23" });
  }
}

function moveAmongRows(step) {
  const rows = all("[data-row]");
  const focused = rows.indexOf(document.activeElement);
  const place = focused >= 0 ? focused : rows.findIndex((row) => row.ariaCurrent);
  const row = rows[Math.min(Math.max(place + step, 0), rows.length - 1)];
  row?.focus();
  row?.closest("tr")?.scrollIntoView({ block: "nearest" });
}

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (isField(target)) {
    if (key === "Escape") target.blur();
    if (key === "Enter" && (event.ctrlKey || event.metaKey)) {
      target.form?.requestSubmit(target.form.querySelector("[data-main]"));
    }
    return;
  }
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const control = all("[data-key]").find((element) => element.dataset.key === key);
  if (control) {
    event.preventDefault();
    if (isField(control)) control.focus();
    else if (!event.repeat) control.click(); // a held key must not label case after case
  } else if (key === "j" || key === "k") {
    moveAmongRows(key === "j" ? 1 : -1);
  } else if (key === "x") {
    target.closest("tr")?.querySelector("[type=checkbox]")?.click();
  }
});

document.addEventListener("click", (event) => {
  const control = event.target.closest("a, button, input, summary");
  if (control?.id === "theme") {
    const root = document.documentElement;
    const isDark = root.dataset.theme === "dark" ||
      (!root.dataset.theme && matchMedia("(prefers-color-scheme: dark)").matches);
    root.dataset.theme = isDark ? "light" : "dark";
    localStorage.setItem("theme", root.dataset.theme);
  } else if (control?.matches("[data-back]")) {
    history.back();
  } else if (control?.dataset.confirm && !confirm(control.dataset.confirm)) {
    event.preventDefault();
  } else if (!control && !String(getSelection())) {
    event.target.closest("tr")?.querySelector("[data-row]")?.click();
  }
});

document.addEventListener("change", (event) => {
  if (event.target.matches(".filters select, .filters [type=checkbox]")) event.target.form.submit();
});

// A second click would save a case twice, or pay for a second replay.
document.addEventListener("submit", (event) => {
  if (event.target.ariaBusy) event.preventDefault();
  if (event.target.method === "post") event.target.ariaBusy = "true";
});
addEventListener("pageshow", () => all("form").forEach((form) => (form.ariaBusy = null)));

function isInUse(main) {
  const isTicked = main.querySelector("[name=run]:checked, details[open]");
  return document.hidden || isTicked || isField(document.activeElement) || String(getSelection());
}

async function keepFresh() {
  let main, shown;
  while ((main = document.querySelector("main")).dataset.live) {
    await new Promise((wake) => setTimeout(wake, 1000 * main.dataset.live));
    if (isInUse(main)) continue;
    const reply = await fetch(location.href).catch(() => null);
    const text = reply?.ok && (await reply.text().catch(() => null));
    if (!text || text === shown || isInUse(main)) continue;
    shown = text;
    const fresh = new DOMParser().parseFromString(text, "text/html").querySelector("main");
    const focused = main.contains(document.activeElement) && document.activeElement.href;
    localiseTimes(fresh);
    main.replaceWith(fresh);
    all("a", fresh).find((link) => link.href === focused)?.focus({ preventScroll: true });
  }
}

localiseTimes(document);
keepFresh();
