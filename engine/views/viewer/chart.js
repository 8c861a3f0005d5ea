// Draws a `Chart` of charts.py as bars against time: the timeline, the lifespans or an arena.

import { button, oncePerFrame, onDragOrClick, onWheelZoom, populate, svg } from "./dom.js";
import { clamp, duration, largest, size, smallest } from "./numbers.js";

const TICK_PIXELS = 80;
const AXIS_HEIGHT = 16;
const CHARACTER_WIDTH = 5.8;
const MAX_ROW_HEIGHT = 22;
const MAX_OUTLINED = 24; // the outlines of more bars, as of a module's, would run together
const LABELLED_ROW_HEIGHT = 13;

function ticks(low, high, count, unit) {
  const rough = (high - low) / Math.max(count, 1);
  const power = 10 ** Math.floor(Math.log10(rough));
  let step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  if (unit === "bytes") step = 2 ** Math.ceil(Math.log2(rough));
  if (unit !== "us") step = Math.max(step, 1);
  const values = [];
  for (let n = Math.ceil(low / step); n * step <= high; n++) values.push(n * step);
  return values;
}

// Deals bars, sorted by their start, onto `count` rows in turn. It adds a row only when all the others are taken.
// Each bar gets `next`, the start of the bar after it in its row.
function inRows(bars, count) {
  const rows = Array(count).fill(null); // the last bar of each
  const isFree = (row, bar) => !rows[row] || rows[row].right <= bar.left;
  let turn = 0;
  return bars.map((bar) => {
    let tried = 0;
    while (tried < rows.length && !isFree((turn + tried) % rows.length, bar)) tried++;
    const row = tried < rows.length ? (turn + tried) % rows.length : rows.length;
    if (rows[row]) rows[row].next = bar.left;
    turn = row + 1;
    return (rows[row] = { ...bar, low: row + (bar.low % 1), high: row + (bar.high % 1), next: Infinity });
  });
}

export class ChartPanel {
  constructor(viewer, chart) {
    this.viewer = viewer;
    this.chart = chart;
    this.bars = chart.bars;
    this.end = largest(this.bars.map((bar) => bar.right)) || 1;
    this.top = largest([...this.bars.map((bar) => bar.high), ...chart.levels.map(({ at }) => at)], Math.max(chart.lanes.length, chart.ceiling)) || 1;
    this.margin = Math.max(52, 10 + CHARACTER_WIDTH * largest(chart.lanes.map((lane) => Math.min(lane.length, 20))));
    // Charts with the same x unit zoom together. The range is in fractions, so it stays valid when the plan changes.
    this.range = viewer.savedState(`range ${chart.x_unit}`, { from: 0, to: 1 });
    this.element = svg("svg", { class: "chart", role: "img", "aria-label": chart.title });
    this.selection = svg("g", { class: "selection" }); // a layer of its own, so a click does not redraw the bars
    this.tools = button("⤢", "Show all", () => this.show(0, 1));
    this.refresh = oncePerFrame(() => this.draw());
    onDragOrClick(this.element, (dx) => this.pan(dx), (key) => viewer.select(key, this));
    onWheelZoom(this.element, (factor, x) => this.zoom(factor, x));
  }

  reveal() {
    const bar = this.bars.find(({ key }) => this.viewer.lit.has(key));
    const { from, to } = this.range;
    if (bar && (bar.right < from * this.end || bar.left > to * this.end)) {
      this.show(bar.left / this.end - (to - from) / 2, to - from);
    }
  }

  show(from, length) {
    const span = clamp(length, 1e-5, 1);
    this.range.from = clamp(from, 0, 1 - span);
    this.range.to = this.range.from + span;
    this.viewer.refresh();
  }

  pan(dx) {
    const { from, to } = this.range;
    this.show(from - (dx / this.width) * (to - from), to - from);
  }

  zoom(factor, x) {
    const { from, to } = this.range;
    const at = clamp((x - this.margin) / this.width, 0, 1);
    this.show(from + at * (to - from) * (1 - 1 / factor), (to - from) / factor);
  }

  draw() {
    const box = this.element.getBoundingClientRect();
    this.width = box.width - this.margin - 10;
    this.height = box.height - AXIS_HEIGHT;
    if (this.width < 10 || this.height < 10) return;
    const view = [this.width, this.height, this.range.from, this.range.to, this.viewer.step].join();
    if (view !== this.view) this.drawBars();
    this.view = view;
    const lit = this.visible.filter((bar) => this.viewer.lit.has(bar.key));
    this.element.classList.toggle("many", lit.length > MAX_OUTLINED);
    this.selection.replaceChildren();
    populate(this.selection, {}, [this.cursor(), this.rectangles(lit, true)]);
  }

  drawBars() {
    const [from, to] = [this.range.from * this.end, this.range.to * this.end];
    const rows = Math.max(Math.floor((this.height - 2) / LABELLED_ROW_HEIGHT), 1);
    if (this.chart.y_unit === "rows" && rows !== this.rows) this.bars = inRows(this.chart.bars, (this.rows = rows));
    this.visible = this.bars.filter((bar) => bar.right >= from && bar.left <= to);
    this.x = (value) => clamp(((value - from) / (to - from)) * this.width, 0, this.width) + this.margin;
    this.y = this.verticalScale(this.visible);
    const moments = this.chart.moments.filter(({ at }) => at >= from && at <= to).map((moment) => this.moment(moment));
    this.element.replaceChildren(
      svg("g", { class: "axes" }, this.timeAxis(from, to), this.sideAxis()),
      svg("g", {}, this.rectangles(this.visible, false)),
      svg("g", { class: "rules" }, this.staircase(), this.levels(), moments),
      this.selection,
    );
  }

  verticalScale(visible) {
    const unit = this.chart.y_unit;
    if (unit === "bytes" || unit === "marks") return (value) => this.height - (value / this.top) * (this.height - 14);
    const rows = unit === "rows" && visible.length > 0;
    const low = rows ? Math.floor(smallest(visible.map((bar) => bar.low))) : 0;
    const high = rows ? Math.ceil(largest(visible.map((bar) => bar.high))) : this.top;
    const row = Math.min((this.height - 2) / (high - low), rows ? MAX_ROW_HEIGHT : 2 * MAX_ROW_HEIGHT);
    return (value) => 2 + (value - low) * row;
  }

  timeAxis(from, to) {
    const unit = this.chart.x_unit;
    const name = svg("text", { x: this.margin - 12, y: this.height + 12, class: "end" }, unit === "step" && "step");
    const marks = ticks(from, to, this.width / TICK_PIXELS, unit).map((value) => {
      const x = this.x(value);
      const label = unit === "us" && value ? duration(value) : String(value);
      const side = x > this.margin + this.width - 12 ? "end" : "middle";
      return [svg("path", { d: `M${x} 0V${this.height + 2}` }), svg("text", { x, y: this.height + 12, class: side }, label)];
    });
    return [name, ...marks.flat()];
  }

  sideAxis() {
    const label = (value, text) => svg("text", { x: this.margin - 6, y: this.y(value) + 3.5, class: "end" }, text);
    if (this.chart.y_unit === "marks") return this.chart.marks.map((mark) => label(mark.at, mark.label));
    if (this.chart.y_unit !== "bytes") return this.chart.lanes.map((lane, row) => label(row + 0.5, lane));
    return ticks(0, this.top, this.height / 24, "bytes").map((value) => label(value, size(value)));
  }

  // When several bars cover the same pixels, only the first is drawn. This limits the work for a large graph.
  rectangles(bars, lit) {
    const drawn = new Map();
    for (const bar of bars) {
      const [x, y] = [this.x(bar.left), Math.min(this.y(bar.low), this.y(bar.high))];
      const [width, height] = [this.x(bar.right) - x, Math.abs(this.y(bar.high) - this.y(bar.low))];
      const pixels = [x, y, width, height].map(Math.round).join();
      if (!drawn.has(pixels)) drawn.set(pixels, this.rectangle(bar, x, y, width, height, lit));
    }
    return [...drawn.values()];
  }

  rectangle(bar, x, y, width, height, lit) {
    const { step } = this.viewer;
    const dead = step !== null && this.chart.x_unit === "step" && (step < bar.left || step >= bar.right);
    const least = lit ? 3 : 1;
    const kinds = ["bar", lit && "lit", bar.inner && "inner", dead && "dim", Math.min(width, height) < 4 && "thin"];
    return svg(
      "g",
      { class: kinds.filter(Boolean).join(" "), "data-key": bar.key, tint: bar.color },
      svg("rect", { x, y, width: Math.max(width, least), height: Math.max(height, least) }, svg("title", {}, bar.tip)),
      !lit && this.label(bar, x, y, width, height),
    );
  }

  // The longest label that there is room for. In a row it may run on past its bar, up to the next one.
  label(bar, x, y, width, height) {
    const inRow = bar.next !== undefined;
    if (height < (inRow ? 7 : 11)) return null;
    const room = inRow ? this.x(bar.next) - x : width;
    const fits = (text) => room > CHARACTER_WIDTH * text.length + 6;
    const text = [`${bar.label} ${bar.name ?? ""}`.trim(), bar.label, bar.short].filter(Boolean).find(fits);
    return text && svg("text", { x: x + 3, y: y + Math.min(height / 2 + 3.5, bar.inner ? height : 11) }, text);
  }

  // The line of live bytes. Where several steps share a pixel, it follows the highest.
  staircase() {
    const columns = new Map();
    for (const [at, value] of this.chart.curve) {
      const x = Math.round(this.x(at));
      const before = at <= this.range.from * this.end; // all of these land on the edge, and only the last counts
      if (at <= this.range.to * this.end) columns.set(x, before ? value : Math.max(columns.get(x) ?? 0, value));
    }
    const steps = [...columns].map(([x, value]) => `H${x}V${this.y(value).toFixed(1)}`);
    return steps.length > 0 && svg("path", { class: "curve", d: `M${this.margin} ${this.y(0)}${steps.join("")}H${this.margin + this.width}` });
  }

  // The horizontal lines. Each label stands left of the one before, so the labels of close lines do not overlap.
  levels() {
    let right = this.margin + this.width;
    return this.chart.levels.flatMap(({ at, label }) => {
      const text = svg("text", { x: right, y: this.y(at) - 3, class: "end" }, label);
      right -= CHARACTER_WIDTH * label.length + 10;
      return [svg("path", { d: `M${this.margin} ${this.y(at)}h${this.width}` }), text];
    });
  }

  moment({ at, label }) {
    const x = this.x(at);
    const text = x < this.margin + this.width / 2 && svg("text", { x: x + 3, y: 10 }, label);
    return svg("g", {}, svg("path", { d: `M${x} 2V${this.height}` }), text);
  }

  cursor() {
    const step = this.viewer.selectedStep;
    if (step < 0 || this.chart.x_unit !== "step") return null;
    const [x, width] = [this.x(step), Math.max(this.x(step + 1) - this.x(step), 1)];
    return svg("rect", { class: "cursor", x, y: 0, width, height: this.height });
  }
}
