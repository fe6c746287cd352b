// Filters and reorders the list. What is typed or pasted is only ever read, never put in the page.
"use strict";

const MOST_WORDS = 8;
const MOST_IN_ADDRESS = 200;
const query = document.getElementById("query");
const list = document.getElementById("entries");
const buttons = [...document.querySelectorAll("button.tag")];
const isPressed = (button) => button.getAttribute("aria-pressed") === "true";
const wordsOf = (text) => text.toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? [];
const spaced = (...texts) => ` ${wordsOf(texts.flat(3).join(" ")).join(" ")}`;

for (const [index, entry] of ENTRIES.entries()) {
  entry.row = document.getElementById(entry.code);
  entry.heading = spaced(entry.code, entry.slug, entry.title, entry.tags);
  // What a search can lead to: the page itself, or the answer to one of Mosaic's wordings.
  const wordings = SEARCH.wordings.filter((it) => it.entry === index);
  const messages = wordings.filter((it) => it.note === null).map((it) => it.fixed);
  const answerOf = (note, fixed) => ({ entry, note, fixed, text: spaced(fixed, note.title) });
  const answers = wordings.filter((it) => it.note !== null).map((it) => answerOf(entry.mosaic[it.note], it.fixed));
  entry.parts = [{ entry, text: entry.heading + spaced(entry.prose, messages) }, ...answers];
}

// Each entry's best part in which each word starts some word, those with more of them in their heading first.
function byWords(text) {
  const words = wordsOf(text).map((word) => ` ${word}`);
  if (words.length > MOST_WORDS || (text.trim() && !words.length)) return [];
  const countIn = (text) => words.filter((word) => text.includes(word)).length;
  // The words in a row count for more than all of them apart. Of equals the first is taken.
  const fit = (part) => countIn(part.text) + part.text.includes(words.join(""));
  const hasAll = (part) => countIn(part.entry.heading + part.text) === words.length;
  const bestOf = (entry) => entry.parts.filter(hasAll).sort((a, b) => fit(b) - fit(a)).slice(0, 1);
  return ENTRIES.flatMap(bestOf).sort((a, b) => countIn(b.entry.heading) - countIn(a.entry.heading));
}

// An answer to Mosaic has a title of its own, since its page is only the nearest one.
function rowOf({ entry, note, fixed }) {
  if (!note) return entry.row;
  const row = entry.row.cloneNode(true);
  const link = row.firstElementChild;
  link.hash = `mosaic-${entry.mosaic.indexOf(note)}`;
  link.querySelector(".title").textContent = note.title.replaceAll("`", "");
  link.querySelector(".wording").textContent = fixed.join("…");
  const textContent = `That is Mosaic’s error. In smalti: ${note.verdict.toLowerCase()}.`;
  link.append(Object.assign(document.createElement("span"), { className: "verdict", textContent }));
  return row;
}

function update() {
  const tags = buttons.filter(isPressed).map((button) => button.value);
  const exact = lookUp(query.value);
  const loose = byWords(query.value).filter(({ entry }) => !exact.some((it) => it.entry === entry));
  const shown = [...exact, ...loose].filter(({ entry }) => tags.every((tag) => entry.tags.includes(tag)));
  list.replaceChildren(...shown.map(rowOf));
  const counted = shown.length === 1 ? "1 error" : `${shown.length} errors`;
  const nothing = tags.length ? "Nothing with those tags matches." : "Nothing matches.";
  document.getElementById("count").textContent = shown.length ? counted : nothing;
  for (const button of buttons) {
    const count = shown.filter(({ entry }) => entry.tags.includes(button.value)).length;
    button.lastElementChild.textContent = count;
    button.hidden = count === 0 && !isPressed(button);
  }
  query.rows = Math.min(6, query.value.split("\n").length);

  // A pasted log may be private, so only a short line goes into the address.
  const isShort = query.value && query.value.length <= MOST_IN_ADDRESS && !query.value.includes("\n");
  const state = [...(isShort ? [["q", query.value]] : []), ...tags.map((tag) => ["tag", tag])];
  history.replaceState(null, "", state.length ? `?${new URLSearchParams(state)}` : location.pathname);
}

const state = new URLSearchParams(location.search);
query.value = state.get("q") ?? query.value;
for (const button of buttons) {
  button.setAttribute("aria-pressed", state.getAll("tag").includes(button.value));
  button.addEventListener("click", () => {
    button.setAttribute("aria-pressed", !isPressed(button));
    update();
    // On a phone the tags are one line that scrolls, with the pressed ones first.
    button.parentElement.scrollLeft = 0;
  });
}
query.addEventListener("input", update);
query.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (query.value) list.querySelector("a")?.click();
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === query) return;
  event.preventDefault();
  query.focus();
});
document.querySelector("search").hidden = false;
// Going back restores a pasted text only after the scripts have run.
addEventListener("pageshow", update);
update();
