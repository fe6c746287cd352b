"use strict";

const SVG = "http://www.w3.org/2000/svg";
const BAR = 14;
const PITCH = BAR + 2;
const ROW_PADDING = 10;
const MARK_ROOM = 18;
const AXIS = 22;
const MARGIN = 12;
const GAP_WIDTH = 90;
// In pixels for each step: the range of the zoom, and the least that a page opens at.
const FINEST = 40;
const LEGIBLE = 0.25;
// Bars of one track stack where they overlap. Waits and stretches lie on the warp's own line, but
// lanes that have parted may be stuck in several waits at once.
const TRACKS = [["stretch", "barrier", "drain"], ["mma"], ["copy-in", "copy-out"], ["global", "shared"]];

function make(parent, name, attributes = {}, text = "") {
  const isHtml = name === "div" || name === "b";
  const element = isHtml ? document.createElement(name) : document.createElementNS(SVG, name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return parent.appendChild(element);
}

// Gives each of a row's bars a level, and returns how many levels there are.
function stack(row) {
  let levels = 0;
  for (const kinds of TRACKS) {
    const ends = levels === 0 ? [0] : [];
    for (const bar of row.bars.filter((bar) => kinds.includes(bar.kind))) {
      const isFree = (end) => (levels === 0 ? end < Infinity : end <= bar.start);
      let level = ends.findIndex(isFree);
      if (level < 0) level = ends.length;
      ends[level] = bar.end ?? Infinity;
      bar.level = levels + level;
    }
    levels += ends.length;
  }
  return levels;
}

class Chart {
  constructor(parent, rows, fault) {
    this.rows = rows;
    this.fault = fault;
    const element = make(parent, "div", { class: "chart" });
    const names = make(element, "div", { class: "names" });
    this.view = make(element, "div", { class: "view", tabindex: 0 });
    this.svg = make(this.view, "svg", { role: "img", "aria-label": "Timeline in logical order" });

    this.height = 0;
    for (const row of rows) {
      row.bars = row.intervals.map(([kind, start, end, label, tip, line]) => ({ kind, start, end, label, tip, line }));
      row.top = this.height;
      row.inset = ROW_PADDING + row.marks.length * MARK_ROOM;
      row.height = Math.max(stack(row), 2) * PITCH + row.inset + ROW_PADDING;
      this.height += row.height;
      const name = make(names, "div", { style: `height:${row.height}px` });
      make(name, "b", {}, row.title);
      make(name, "div", {}, row.detail);
    }

    // What any row lacks is cut from all, so that no row looks idle where it was only not kept.
    const gaps = rows.map((row) => row.omitted).filter(Boolean);
    this.gap = gaps.length ? [Math.min(...gaps.map((it) => it[0])), Math.max(...gaps.map((it) => it[1]))] : null;
    const last = Math.max(1, ...rows.map((row) => row.end));
    const isOpen = rows.some((row) => row.bars.some((bar) => bar.end === null));
    const kept = last - (this.gap ? this.gap[1] - this.gap[0] : 0);
    this.end = last + (isOpen || fault ? Math.ceil(kept / 8) : 0);
    this.steps = Math.max(1, kept + this.end - last);

    this.scale = Math.max(this.fitting(), LEGIBLE);
    this.draw();
    const marks = rows.flatMap((row) => row.marks.map((mark) => mark[0]));
    const room = this.view.clientWidth;
    if (marks.length) this.view.scrollLeft = this.x(Math.max(...marks)) - Math.min(Math.max(room * 0.7, 320), room - 2 * MARGIN);
  }

  fitting() {
    return Math.max(this.view.clientWidth - 2 * MARGIN - (this.gap ? GAP_WIDTH : 0), 50) / this.steps;
  }

  x(step) {
    if (!this.gap || step <= this.gap[0]) return MARGIN + step * this.scale;
    const [from, to] = this.gap;
    const inside = (Math.min(step, to) - from) / (to - from);
    return MARGIN + (from + Math.max(step - to, 0)) * this.scale + inside * GAP_WIDTH;
  }

  zoom(factor) {
    const middle = (this.view.scrollLeft + this.view.clientWidth / 2) / this.x(this.end);
    this.scale = Math.max(this.fitting(), Math.min(this.scale * factor, FINEST));
    this.draw();
    this.view.scrollLeft = middle * this.x(this.end) - this.view.clientWidth / 2;
  }

  draw() {
    const width = Math.floor(this.x(this.end) + MARGIN);
    this.svg.replaceChildren();
    this.svg.setAttribute("width", width);
    this.svg.setAttribute("height", this.height + AXIS);
    this.drawAxis();
    for (const row of this.rows) this.drawRow(row, width);
    if (this.gap) {
      const [x, steps] = [this.x(this.gap[0]), (this.gap[1] - this.gap[0]).toLocaleString("en")];
      make(this.svg, "rect", { class: "gap", x, y: 0, width: GAP_WIDTH, height: this.height });
      ["not kept:", `${steps}`, "steps"].forEach((text, line) =>
        make(this.svg, "text", { class: "tick", x: x + GAP_WIDTH / 2, y: 18 + 13 * line }, text),
      );
    }
    for (const row of this.rows) this.drawMarks(row, width);
  }

  drawAxis() {
    const least = Math.max(80 / this.scale, this.steps / 2000, 1);
    const power = 10 ** Math.floor(Math.log10(least));
    const stride = [1, 2, 5, 10].map((it) => it * power).find((it) => it >= least);
    for (let step = 0; step <= this.end; step += stride) {
      if (this.gap && step > this.gap[0] && step < this.gap[1]) step = Math.ceil(this.gap[1] / stride) * stride;
      const x = this.x(step);
      make(this.svg, "line", { class: "grid", x1: x, x2: x, y1: 0, y2: this.height + 4 });
      make(this.svg, "text", { class: "tick", x, y: this.height + 16 }, step.toLocaleString("en"));
    }
  }

  drawRow(row, width) {
    const group = make(this.svg, "g", { class: "warp", "data-name": row.detail });
    const [top, bottom] = [row.top + row.inset, row.top + row.height];
    make(group, "line", { class: "rule", x1: 0, x2: width, y1: bottom, y2: bottom });
    make(group, "rect", { class: "running", x: MARGIN, y: top + BAR / 2 - 1.5, width: this.x(row.end) - MARGIN, height: 3 });
    for (const bar of row.bars) {
      const [x, y] = [this.x(bar.start), top + bar.level * PITCH];
      const length = Math.max(this.x(bar.end ?? this.end) - x - 1, 1.5);
      const kind = bar.end === null ? `${bar.kind} unfinished` : bar.kind;
      const data = { "data-tip": bar.tip, "data-line": bar.line };
      make(group, "rect", { class: kind, x, y, width: length, height: BAR, rx: Math.min(3, length / 3), ...data });
      if (length > 6 * bar.label.length + 6) make(group, "text", { class: "label", x: x + 4, y: y + BAR - 3.5 }, bar.label);
    }
  }

  // Each flag has a level of its own, and flies to the left of its pole if there is room.
  drawMarks(row, width) {
    const lengthOf = (label) => 6.2 * label.length + 10;
    for (const [level, [step, place, text, line]] of [...row.marks].sort((a, b) => a[0] - b[0]).entries()) {
      const [x, y, full] = [this.x(step), row.top + 5 + level * MARK_ROOM, `${this.fault} at ${place}`];
      const label = lengthOf(full) <= this.view.clientWidth - 2 * MARGIN ? full : `line ${place.split(":").at(-1)}`;
      const left = Math.max(0, Math.min(x + 1, width) - lengthOf(label));
      const mark = make(this.svg, "g", { class: "mark", "data-tip": text, "data-line": line, "data-name": row.detail });
      make(mark, "line", { x1: x, x2: x, y1: y, y2: row.top + row.height });
      make(mark, "rect", { x: left, y, width: lengthOf(label), height: 16, rx: 3 });
      make(mark, "text", { x: left + 5, y: y + 12 }, label);
    }
  }
}

const timeline = JSON.parse(document.getElementById("timeline-data").textContent);
const parent = document.getElementById("charts");
const charts = timeline.charts.map((rows) => new Chart(parent, rows, timeline.fault));
const zoom = (factor) => () => charts.forEach((chart) => chart.zoom(factor));
document.getElementById("zoom-in").onclick = zoom(2);
document.getElementById("zoom-out").onclick = zoom(0.5);
document.getElementById("zoom-fit").onclick = zoom(0);
window.addEventListener("resize", zoom(1));

const tip = document.getElementById("tip");
// What the tip is about, and whether a finger or a mouse was used last.
let [subject, isTouch] = [null, false];

function showTip(source, event) {
  subject = source;
  tip.hidden = !source;
  if (!source) return;
  tip.textContent = source.dataset.tip;
  // Its width depends on the room to its right.
  tip.style.left = 0;
  const below = event.clientY + 16;
  tip.style.left = `${Math.max(4, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${below + tip.offsetHeight < innerHeight ? below : event.clientY - tip.offsetHeight - 8}px`;
}

document.addEventListener("pointerdown", (event) => (isTouch = event.pointerType !== "mouse"));
document.addEventListener("pointermove", (event) => {
  if (event.pointerType === "mouse") showTip(event.target.closest?.("[data-tip]"), event);
});
// A finger that scrolls leaves its tip behind.
document.addEventListener("pointercancel", () => showTip(null));
document.addEventListener("click", (event) => {
  const source = event.target.closest("[data-tip]");
  // A finger can't hover, so its first tap only shows the tip.
  if (isTouch && source !== subject) return showTip(source, event);
  const line = event.target.closest("#charts [data-line]")?.dataset.line;
  if (line || isTouch) showTip(null);
  if (!line) return;
  location.hash = line;
  // Setting the hash that the page already has doesn't scroll.
  document.getElementById(line)?.scrollIntoView();
});

document.addEventListener("mouseover", (event) => {
  for (const cell of document.querySelectorAll("td.lit")) cell.classList.remove("lit");
  const lane = event.target.dataset?.lane;
  if (lane === undefined) return;
  const picture = event.target.closest("figure");
  for (const cell of picture.querySelectorAll(`[data-lane="${lane}"]`)) cell.classList.add("lit");
});
