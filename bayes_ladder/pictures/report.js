"use strict";

const PAGE = 25;
const SYMBOLS = new Map([["nan", "–"], ["inf", "∞"], ["-inf", "−∞"]]);
const alphabet = new Intl.Collator(undefined, { numeric: true });

async function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

// Missing values go last in either direction.
function comparison(column, isLabel, direction) {
  if (isLabel) return (a, b) => direction * alphabet.compare(column[a], column[b]);
  const keys = column.map((text) => Number(text.replace("inf", "Infinity")));
  return (a, b) => isNaN(keys[a]) - isNaN(keys[b]) || direction * (keys[a] - keys[b]) || 0;
}

// Only one page of rows is ever in the document, however many groups there are.
async function showGroups(section) {
  const columns = await unpack(section.dataset.groups);
  const folded = columns[0].map((label) => label.toLowerCase());
  const order = [...folded.keys()];
  const [search, body, status, previous, next] = ["input", "tbody", "output", ".previous", ".next"]
    .map((selector) => section.querySelector(selector));
  const headers = [...section.querySelectorAll("thead th")];
  let first = 0;

  function rowOf(group) {
    const row = document.createElement("tr");
    columns.forEach((column, place) => {
      const cell = row.appendChild(document.createElement(place ? "td" : "th"));
      cell.textContent = (place && SYMBOLS.get(column[group])) || column[group];
    });
    return row;
  }

  function showFrom(start) {
    const wanted = search.value.trim().toLowerCase();
    const found = order.filter((group) => folded[group].includes(wanted));
    const last = Math.min(start + PAGE, found.length);
    const [from, to, all] = [start + 1, last, found.length].map((n) => n.toLocaleString("en"));
    first = start;
    body.replaceChildren(...found.slice(start, last).map(rowOf));
    status.textContent = found.length ? `${from}–${to} of ${all}` : "No group matches";
    previous.disabled = start === 0;
    next.disabled = last === found.length;
  }

  headers.forEach((header, place) => header.addEventListener("click", () => {
    const rising = header.getAttribute("aria-sort") !== "ascending";
    headers.forEach((other) => other.removeAttribute("aria-sort"));
    header.setAttribute("aria-sort", rising ? "ascending" : "descending");
    order.sort(comparison(columns[place], place === 0, rising ? 1 : -1));
    showFrom(0);
  }));
  search.addEventListener("input", () => showFrom(0));
  previous.addEventListener("click", () => showFrom(first - PAGE));
  next.addEventListener("click", () => showFrom(first + PAGE));
  showFrom(0);
}

document.querySelectorAll("[data-groups]").forEach(showGroups);
