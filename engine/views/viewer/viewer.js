// The viewer's entry point: panels that share one selection, beside an inspector. A host, such as the app, uses only:
//
//   const viewer = new Viewer(parent, send, states);
//   viewer.show(scene);          // a `Scene` of scene.py
//   viewer.inspect(key, sheet);  // a `Sheet` of sheets.py
//
// The viewer calls `send` with {select: key or null}, {toggle: key} or {action: number}. An action that opens a body
// may have `inside`, the key to select there. The host answers a selection by calling `inspect`.
// Viewers that are given the same Map as `states` share their zoom and open tabs.

import { ChartPanel } from "./chart.js";
import { button, dot, html, populate } from "./dom.js";
import { GraphPanel } from "./graph.js";
import { clamp } from "./numbers.js";
import { SheetPanel } from "./sheet.js";
import { Terms } from "./terms.js";
import { Search, Stepper } from "./toolbar.js";

const PANELS = { graph: GraphPanel, chart: ChartPanel, sheet: SheetPanel };
const MAX_SAVED_STATES = 200;
const ANSWER_TIMEOUT_MS = 3000;

// Shows one of its panels at a time, as tabs. A panel is rebuilt only when its content changes.
class Slot {
  constructor(viewer) {
    this.viewer = viewer;
    this.header = html("header");
    this.body = html("div", { class: "body" });
    this.element = html("div", { class: "slot" }, this.header, this.body);
    new ResizeObserver(() => this.panel?.refresh()).observe(this.body);
  }

  // Opens the tab of the chart that has the selection, such as another backend's arena.
  reveal() {
    const holds = (panel) => panel.bars?.some(({ key }) => this.viewer.lit.has(key));
    const holder = this.slot.panels.find(holds);
    if (holder && !holds(this.data)) this.openTab(holder.title);
    this.panel.reveal?.();
  }

  openTab(title) {
    this.state.title = title;
    this.show(this.slot);
  }

  show(slot) {
    const { panels, height } = (this.slot = slot);
    this.element.style.flexGrow = height;
    this.element.classList.toggle("fitted", !height);
    this.state = this.viewer.savedState(`tabs ${panels.map(({ title }) => title).sort()}`, { title: null });
    const data = (this.data = panels.find(({ title }) => title === this.state.title) ?? panels[0]);
    const content = this.viewer.scene.name + JSON.stringify(data);
    if (content !== this.content) {
      this.content = content;
      this.panel = new PANELS[data.kind](this.viewer, data);
      this.body.replaceChildren(this.panel.element);
      this.panel.refresh();
    }
    const terms = new Terms(this.viewer.scene.glossary);
    const tab = ({ title }) => {
      const click = () => this.openTab(title);
      return html("button", { role: "tab", "aria-selected": title === data.title, title: terms.meaning(title), click }, title);
    };
    const titles = panels.length > 1 ? panels.map(tab) : html("h3", {}, terms.inLabel(data.title));
    this.header.replaceChildren();
    populate(this.header, {}, [titles, html("span", { class: "caption muted", title: data.caption }, data.caption), this.panel.tools]);
    this.element.dataset.panel = data.title;
  }
}

export class Viewer {
  constructor(parent, send, states = new Map()) {
    this.states = states;
    this.send = send;
    this.selection = null;
    this.lit = new Set();
    this.stepping = false;
    this.slots = [];
    this.search = new Search(this);
    this.stepper = new Stepper(this);
    this.columns = html("div", { class: "columns" });
    this.inspector = html("aside", { class: "slot inspector", "aria-label": "Inspector" });
    const toolbar = html("div", { class: "toolbar" }, this.search.element, this.stepper.element);
    this.main = html("div", { class: "main" }, toolbar, this.columns);
    this.element = html("div", { class: "viewer" }, html("div", { class: "halves" }, this.main, this.inspector));
    parent.append(this.element);
  }

  // Returns an object, such as a zoom, that is kept when a panel is rebuilt. The least recently used one is dropped.
  savedState(name, initial) {
    const key = `${this.scene.name} ${name}`;
    const state = this.states.get(key) ?? initial;
    this.states.delete(key);
    this.states.set(key, state);
    if (this.states.size > MAX_SAVED_STATES) this.states.delete(this.states.keys().next().value);
    return state;
  }

  show(scene) {
    this.scene = scene;
    this.main.hidden = !scene.columns.length; // the inspector alone
    const grid = scene.columns.map(({ slots, width }) => `${slots.length} ${width}`).join();
    if (grid !== this.grid) this.arrange(scene.columns);
    this.grid = grid;
    scene.columns.flatMap(({ slots }) => slots).forEach((slot, position) => this.slots[position].show(slot));
    this.refresh();
  }

  arrange(columns) {
    const slots = columns.map((column) => column.slots.map(() => new Slot(this)));
    this.slots = slots.flat();
    this.columns.style.setProperty("--widths", columns.map(({ width }) => `minmax(0, ${width}fr)`).join(" "));
    this.columns.replaceChildren(...slots.map((column) => html("div", { class: "column" }, column.map((slot) => slot.element))));
  }

  get selectedStep() {
    return this.scene.steps.indexOf(this.selection);
  }

  // The current step while the user steps through the run, or null. Panels dim what has not run or is not alive.
  get step() {
    return this.stepping && this.selectedStep >= 0 ? this.selectedStep : null;
  }

  stepTo(step) {
    this.select(this.scene.steps[clamp(step, 0, this.scene.steps.length - 1)]);
    this.stepping = true;
    this.refresh();
  }

  // Highlights at once; the inspector follows when the host answers. `origin`, the clicked panel, does not scroll.
  select(key, origin) {
    this.stepping = false;
    if (key !== this.selection) {
      this.pending = { key, origin, since: performance.now() };
      this.send({ select: key });
      this.highlight(key, [], origin);
    }
    setTimeout(() => this.refresh()); // send the message to the host before redrawing
  }

  inspect(key, sheet) {
    const pending = this.pending && performance.now() - this.pending.since < ANSWER_TIMEOUT_MS ? this.pending : null;
    if (pending && pending.key !== key) return; // the answer to an earlier click
    const origin = pending?.origin;
    const scrolled = key === this.inspected ? this.inspector.querySelector(".sheet")?.scrollTop : 0;
    if (key !== this.inspected) this.highlight(key, sheet.lit, origin);
    [this.pending, this.inspected, this.selection, this.lit] = [null, key, key, new Set([key, ...sheet.lit])];
    const close = key && button("✕", "Clear the selection", () => this.select(null));
    const body = new SheetPanel(this, sheet).element;
    this.inspector.replaceChildren(
      html("header", {}, html("h3", { title: sheet.title }, sheet.color && dot(sheet.color), sheet.title), close),
      html("div", { class: "name muted" }, sheet.caption),
      body,
    );
    body.scrollTop = scrolled;
    this.refresh();
  }

  highlight(key, others, origin) {
    this.selection = key;
    this.lit = new Set([key, ...others]);
    for (const slot of this.slots) if (slot.panel !== origin) slot.reveal();
  }

  refresh() {
    for (const { panel } of this.slots) panel.refresh();
    this.stepper.refresh();
  }
}
