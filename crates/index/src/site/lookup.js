// From a code or pasted text to entries. What counts as a match is decided in lookup/rules.rs, and
// arrives as SEARCH in entries.js. This file has no pattern, marker or threshold of its own.
"use strict";

const lookUp = (() => {
  const { rules, tables } = SEARCH;
  const { markers } = rules;
  const wordings = SEARCH.wordings.map((wording) => {
    const entry = ENTRIES[wording.entry];
    return { ...wording, entry, note: entry.mosaic[wording.note] };
  });
  const pattern = (source, flags = "") => new RegExp(source, `u${flags}`);
  const wordsOf = (text) => text.split(/[^A-Za-z0-9]+/);
  const lettersOf = (text) => wordsOf(text).join("").toLowerCase();

  function read(pasted) {
    const step = (text, [old, replacement]) => text.replace(pattern(old, "gm"), replacement);
    let whole = rules.cleaning.reduce(step, pasted).trim();
    if (whole.includes("\n")) whole = whole.replace(pattern(rules.quotedRaise, "g"), "").trim();

    const letters = lettersOf(whole);
    let length = 0;
    const breaks = new Set([0, ...wordsOf(whole).map((word) => (length += word.length))]);
    const label = lettersOf(whole.match(pattern(rules.label))?.[0] ?? "");
    let shape = label && label !== markers.error ? "exception" : "message";
    if (whole.split("\n").length > rules.messageLines) shape = "log";
    if (pattern(rules.traceback).test(whole) || letters.includes(markers.traceback)) shape = "traceback";
    const namesMosaic = markers.mosaic.some((name) => letters.includes(name));
    const number = pattern(rules.codeAlone).test(whole) ? Number(letters.match(/\d+/)[0]) : null;
    return { letters, breaks, shape, namesMosaic, number, messageStart: label.length };
  }

  function findRun(text, run, from, to) {
    const [window, places] = [text.letters.slice(from, to), []];
    for (let at = window.indexOf(run.text); at >= 0; at = window.indexOf(run.text, at + run.text.length)) {
      const [start, end] = [from + at, from + at + run.text.length];
      if ((text.breaks.has(start) || !run.startsWord) && (text.breaks.has(end) || !run.endsWord)) {
        places.push({ start, end });
      }
    }
    return places;
  }

  function findKey(text, { runs, longest }, from, to) {
    if (!runs.length) return [];
    const reach = (run) => rules.reachOfValue + run.text.length;
    return findRun(text, runs[longest], from, to).flatMap(({ start, end }) => {
      for (const run of runs.slice(0, longest).reverse()) {
        start = findRun(text, run, Math.max(0, start - reach(run)), start).at(-1)?.start;
        if (start === undefined) return [];
      }
      for (const run of runs.slice(longest + 1)) {
        end = findRun(text, run, end, end + reach(run))[0]?.end;
        if (end === undefined) return [];
      }
      return [{ start, end }];
    });
  }

  // One for each `Match`. Each gives the last place that matches, and how many letters agree.
  const hit = (place, letters) => place && { ...place, letters };
  const matchers = {
    anywhere: (text, key) => hit(findKey(text, key, 0).at(-1), key.letters),
    alone(text, key) {
      const isAll = ({ start, end }) =>
        (key.startsWithValue || start === text.messageStart) && (key.endsWithValue || end === text.letters.length);
      return hit(findKey(text, key, 0).findLast(isAll), key.letters);
    },
    longestRun: (text, { runs, longest }) => hit(findRun(text, runs[longest], 0).at(-1), runs[longest].text.length),
    part(text, key) {
      const part = text.letters.slice(text.messageStart);
      const isPart = part.length >= rules.fewestInPart && key.runs.some((run) => run.text.includes(part));
      return hit(isPart && { start: 0, end: text.letters.length }, part.length - 1);
    },
  };

  function byName({ letters, number }) {
    const isNamed = ({ code, id, slug }) =>
      Number(code.slice(1)) === number || id === letters || lettersOf(slug) === letters;
    return ENTRIES.filter(isNamed).map((entry) => ({ entry }));
  }

  function byCode(text) {
    const follows = (marker, at) => text.letters.endsWith(marker, at);
    const hasMessage = (entry, at) =>
      wordings.some((it) => {
        if (it.entry !== entry || it.note) return false;
        const end = at + rules.reachOfCode;
        const after = text.letters.slice(at, end);
        return findKey(text, it.key, at, end).length > 0 || it.openings.some((start) => after.includes(start));
      });
    const isRustcs = text.letters.includes(markers.rustcReport);
    return ENTRIES.flatMap((entry) => {
      const starts = findRun(text, { text: entry.code.toLowerCase() }, 0).map((it) => it.start);
      const ours = starts.findIndex((at) => follows(markers.ownReport, at) || (!isRustcs && hasMessage(entry, at)));
      if (ours < 0) return [];
      const at = starts[Math.max(0, ours - follows(markers.ownReport, starts[ours]))];
      return [{ entry, at, isWarning: follows(markers.warning, at) }];
    }).sort((a, b) => a.isWarning - b.isWarning || a.at - b.at);
  }

  function byWording(text) {
    const isRow = (row) => row.shape === text.shape && row.namesMosaic === text.namesMosaic;
    const hits = wordings.flatMap((wording) => {
      const { matches } = tables[wording.table].find(isRow);
      const found = matches.reduce((found, way) => found || matchers[way](text, wording.key), null);
      return found ? [{ ...wording, ...found }] : [];
    });
    const isOutdone = (hit) =>
      hits.some((other) => other.letters > hit.letters && other.start < hit.end && hit.start < other.end);
    return hits.filter((hit) => !isOutdone(hit)).sort((a, b) => b.end - a.end || b.rank - a.rank);
  }

  // Gives `{ entry, note, fixed }` for each entry that the query is about, best first.
  return (query) => {
    const text = read(query);
    const named = byName(text);
    if (named.length) return named;
    const coded = byCode(text);
    const worded = coded.every((it) => it.isWarning) ? byWording(text) : [];
    const all = [...worded.filter((it) => it.note || !coded.length), ...coded];
    return all.filter((it, at) => all.findIndex(({ entry }) => entry === it.entry) === at);
  };
})();
