// From a code or pasted text to entries, by the rules of `smalti explain`, which lookup/mod.rs
// explains. One test puts the same texts to both.
"use strict";

const lookUp = (() => {
  const [DISTINCTIVE, DISTINCTIVE_PART, FEWEST, FEWEST_IN_PART] = [24, 32, 8, 14];
  const [REACH, MESSAGE_LINES, MAX_VALUE] = [200, 4, 400];
  const lettersOf = (text) => text.replace(/[^A-Za-z0-9]/g, "").toLowerCase();

  function clean(pasted) {
    const lines = pasted
      .replaceAll("\\n", "\n")
      .replace(/(\x1b|\\x1b|\\u001b|\\033|\\e|\^\[|␛)\[[0-?]*./g, "")
      .split("\n")
      .map((line) => line.replace(/^((?=\S*:)[-\d:.TZ[\]]{8,} )?(E {2})?[ \t>|│]*/, "").trimEnd())
      .filter(Boolean);
    let isRaise = false;
    const isSaid = (line) =>
      !(isRaise = /^[-\d> ]*raise .*\(/.test(line) || (isRaise && /^[-\d> ]*f?["']/.test(line)));
    return (lines.length === 1 ? lines : lines.filter(isSaid)).join("\n");
  }

  function read(text) {
    const letters = lettersOf(text);
    const breaks = new Set([0]);
    let length = 0;
    for (const word of text.split(/[^A-Za-z0-9]+/)) breaks.add((length += word.length));
    const isTraceback = text.includes('File "') || letters.includes("mostrecentcalllast");
    const isLone = !isTraceback && text.split("\n").length <= MESSAGE_LINES;
    const label = lettersOf(text.match(/^[^ :]*error(?=:)/i)?.[0] ?? "");
    const namesMosaic = /mosaic|pallas/.test(letters);
    return { whole: text, letters, breaks, isTraceback, namesMosaic, loneMessage: isLone ? label.length : null };
  }

  function keyOf(fixed) {
    const runs = fixed
      .map((text, at) => ({
        text: lettersOf(text),
        startsWord: at === 0 || !/^[a-z0-9]/i.test(text),
        endsWord: at === fixed.length - 1 || !/[a-z0-9]$/i.test(text),
      }))
      .filter((run) => run.text);
    const lengths = runs.map((run) => run.text.length);
    return {
      runs,
      longest: lengths.lastIndexOf(Math.max(...lengths)),
      letters: lengths.reduce((sum, length) => sum + length, 0),
      startsWithValue: !lettersOf(fixed[0]),
      endsWithValue: !lettersOf(fixed.at(-1)),
    };
  }

  function findRun(text, run, from, to) {
    const [window, places] = [text.letters.slice(from, to), []];
    for (let at = window.indexOf(run.text); at >= 0; at = window.indexOf(run.text, at + 1)) {
      const [start, end] = [from + at, from + at + run.text.length];
      if ((text.breaks.has(start) || !run.startsWord) && (text.breaks.has(end) || !run.endsWord)) {
        places.push({ start, end });
      }
    }
    return places;
  }

  function findKey(text, { runs, longest }, from, to) {
    if (!runs.length) return [];
    return findRun(text, runs[longest], from, to).flatMap(({ start, end }) => {
      for (const run of runs.slice(0, longest).reverse()) {
        start = findRun(text, run, Math.max(0, start - MAX_VALUE - run.text.length), start).at(-1)?.start;
        if (start === undefined) return [];
      }
      for (const run of runs.slice(longest + 1)) {
        end = findRun(text, run, end, end + MAX_VALUE + run.text.length)[0]?.end;
        if (end === undefined) return [];
      }
      return [{ start, end }];
    });
  }

  function findWording(text, key, isMosaics, isCommon) {
    const { letters, runs } = key;
    const length = text.letters.length;
    const isLone = text.loneMessage !== null && (isMosaics || text.loneMessage <= "error".length);
    const longest = runs[key.longest];
    if (!longest || longest.text.length < FEWEST) return null;
    const mayBeForeign = isCommon && !text.namesMosaic;
    if (mayBeForeign && text.isTraceback) return null;
    const countsAnywhere = letters >= DISTINCTIVE || (isMosaics && !mayBeForeign);
    const isAll = ({ start, end }) =>
      (key.startsWithValue || start === text.loneMessage) && (key.endsWithValue || end === length);
    const places = countsAnywhere || isLone ? findKey(text, key, 0, length) : [];
    const whole = places.findLast((place) => countsAnywhere || isAll(place));
    if (whole) return { ...whole, letters };
    const run = longest.text.length >= DISTINCTIVE_PART && findRun(text, longest, 0, length).at(-1);
    if (run) return { ...run, letters: longest.text.length };
    const part = isLone ? text.letters.slice(text.loneMessage) : "";
    const isPart = part.length >= FEWEST_IN_PART && runs.some((it) => it.text.includes(part));
    return isPart ? { start: 0, end: length, letters: part.length - 1 } : null;
  }

  function named({ letters, whole }) {
    const number = letters.match(/^(?:error|warning)?e(\d+)$/)?.[1] ?? whole.match(/^\d+$/)?.[0];
    const isNamed = ({ code, id, slug }) =>
      Number(code.slice(1)) === Number(number) || id === letters || lettersOf(slug) === letters;
    return ENTRIES.filter(isNamed).map((entry) => ({ entry }));
  }

  function byCode(text) {
    const isAfter = (word, at) => text.letters.endsWith(word, at);
    const hasMessage = (at) => (key) =>
      findKey(text, key, at, at + REACH).length > 0 ||
      key.runs.some(({ text: run }) =>
        run.length >= FEWEST && text.letters.slice(at, at + REACH).includes(run.slice(0, FEWEST)));
    const isRustcs = text.letters.includes("rustcexplain");
    return ENTRIES.flatMap((entry) => {
      const starts = findRun(text, { text: entry.code.toLowerCase() }, 0).map((it) => it.start);
      const keys = starts.length ? entry.messages.map(keyOf) : [];
      const ours = starts.findIndex((at) => isAfter("smaltiexplain", at) || (!isRustcs && keys.some(hasMessage(at))));
      if (ours < 0) return [];
      const at = starts[Math.max(0, ours - isAfter("smaltiexplain", starts[ours]))];
      return [{ entry, at, isWarning: isAfter("warning", at) }];
    }).sort((a, b) => a.isWarning - b.isWarning || a.at - b.at);
  }

  function byWording(text) {
    const hits = ENTRIES.flatMap((entry) => {
      const mosaic = entry.mosaic.flatMap((note) => note.wordings.map((wording) => ({ ...wording, note })));
      return [...entry.messages.map((fixed) => ({ fixed })), ...mosaic].flatMap(({ fixed, isCommon, note }, index) => {
        const place = findWording(text, keyOf(fixed), Boolean(note), isCommon);
        return place ? [{ entry, note, fixed, isMain: index === 0, ...place }] : [];
      });
    });
    const isOutdone = (hit) =>
      hits.some((other) => other.letters > hit.letters && other.start < hit.end && hit.start < other.end);
    return hits
      .filter((hit) => !isOutdone(hit))
      .sort((a, b) => b.end - a.end || Boolean(b.note) - Boolean(a.note) || b.isMain - a.isMain);
  }

  // Gives `{ entry, note, fixed }` for each entry that the query is about, best first.
  return (query) => {
    const text = read(clean(query));
    for (const find of [named, byCode, byWording]) {
      const all = find(text);
      if (all.length) return all.filter((it, at) => all.findIndex(({ entry }) => entry === it.entry) === at);
    }
    return [];
  };
})();
