// The viewer's entry point: panels that share one selection, beside an inspector. A host, such as the app, uses only:
//
//   const viewer = new Viewer(parent, send, states);
//   viewer.show(scene, drawings);  // a `Scene` of scene.py, and a `Drawing` for each `Canvas` in it
//   viewer.inspect(key, sheet);    // a `Sheet` of sheets.py
//   viewer.states.kept = states;   // optional, before `show`: what the host has kept of the {states} events
//
// The viewer calls `send` with one of these:
//
//   {select: key or null, drawn}  `drawn` has the titles of the drawings that show it. The host answers with `inspect`
//   {open: level, title}          the host answers with `show`. Without a `title`, no drawing is on screen
//   {action: number}              one that opens a body may have `inside`, the key to select there
//   {states}                      zoom, tabs and the like, by name, as far as they have changed
//
// Viewers that are given the same Map as `states` share their zoom and open tabs.

import { ChartPanel } from "./chart.js";
import { button, dot, html, populate } from "./dom.js";
import { GraphPanel } from "./graph.js";
import { pressKey } from "./keys.js";
import { clamp } from "./numbers.js";
import { SheetPanel } from "./sheet.js";
import { States } from "./states.js";
import { Terms } from "./terms.js";
import { Search, Stepper } from "./toolbar.js";

const PANELS = { graph: GraphPanel, chart: ChartPanel, sheet: SheetPanel };
const NARROWEST_COLUMN = 310;
const ANSWER_TIMEOUT_MS = 3000;

// Shows one of its panels at a time, as tabs. A panel is rebuilt only when its content changes.
class Slot {
  constructor(viewer) {
    this.viewer = viewer;
    this.header = html("header");
    this.body = html("div", { class: "body" });
    this.element = html("div", { class: "slot" }, this.header, this.body);
    this.body.addEventListener("keydown", (event) => this.press(event));
    new ResizeObserver(() => this.panel?.refresh()).observe(this.body);
  }

  press(event) {
    const isButtons = event.key === "Enter" && event.target !== this.body;
    if (!(this.panel instanceof GraphPanel) || isButtons || event.ctrlKey || event.metaKey || event.altKey) return;
    if (!pressKey(this.panel, event.key)) return;
    event.preventDefault();
    event.stopPropagation(); // a notebook has its own use for these keys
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
    const { height } = (this.slot = slot);
    const drawn = (canvas) => this.viewer.drawings.find(({ title }) => title === canvas.title);
    const panels = slot.panels.map((panel) => (panel.kind === "canvas" ? drawn(panel) : panel));
    this.element.style.flexGrow = height;
    this.element.classList.toggle("fitted", !height);
    this.state = this.viewer.savedState(`tabs ${panels.map(({ title }) => title).sort()}`, { title: null });
    const data = (this.data = panels.find(({ title }) => title === this.state.title) ?? panels[0]);
    const { name } = this.viewer.scene;
    const content = JSON.stringify(data);
    if (name !== this.name || content !== this.content) {
      this.panel = new PANELS[data.kind](this.viewer, data, name === this.name && this.panel instanceof GraphPanel ? this.panel : null);
      [this.name, this.content] = [name, content];
      this.body.replaceChildren(this.panel.element);
      if (data.kind === "graph") this.body.tabIndex = 0;
      else this.body.removeAttribute("tabindex");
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
    this.states = new States(states, send);
    this.send = send;
    this.selection = null;
    this.lit = new Set();
    this.slots = [];
    this.search = new Search(this);
    this.stepper = new Stepper(this);
    this.columns = html("div", { class: "columns" });
    this.inspector = html("aside", { class: "slot inspector", "aria-label": "Inspector" });
    const toolbar = html("div", { class: "toolbar" }, this.search.element, this.stepper.element);
    this.main = html("div", { class: "main" }, toolbar, this.columns);
    this.element = html("div", { class: "viewer" }, html("div", { class: "halves" }, this.main, this.inspector));
    for (const type of ["click", "change"]) this.element.addEventListener(type, () => this.states.touch(), true);
    this.element.addEventListener("pointerleave", () => this.states.flush()); // the next click may be on Copy link
    parent.append(this.element);
  }

  // Returns an object, such as a zoom, that is kept when a panel is rebuilt, and in the host's links.
  savedState(name, initial) {
    return this.states.get(name, initial);
  }

  get graphs() {
    return this.slots.map(({ panel }) => panel).filter((panel) => panel instanceof GraphPanel);
  }

  // Asks for another level of the drawing with this title. It gets the keyboard, so that Escape leads back.
  open(level, title = this.graphs[0]?.drawing.title) {
    this.send({ open: level, title });
    this.slots.find(({ data }) => data.title === title)?.body.focus({ preventScroll: true });
  }

  show(scene, drawings = []) {
    [this.scene, this.drawings, this.states.scene] = [scene, drawings, scene.name];
    this.isRestored = this.states.areFromHost; // the panels stay as the person left them, whatever is selected
    this.run = this.savedState("run", { stepping: false });
    this.main.hidden = !scene.columns.length; // the inspector alone
    const grid = scene.columns.map(({ slots, width }) => `${slots.length} ${width}`).join();
    if (grid !== this.grid) this.arrange(scene.columns);
    this.grid = grid;
    scene.columns.flatMap(({ slots }) => slots).forEach((slot, position) => this.slots[position].show(slot));
    this.share(scene.columns);
    this.refresh();
  }

  // A column that has only a drawing of modules takes the width at which that can be read, as far as the others allow.
  share(columns) {
    const room = `100% - ${NARROWEST_COLUMN * (columns.length - 1)}px`;
    const width = ({ slots, width }) => {
      const panel = slots.length === 1 && this.slots.find(({ slot }) => slot === slots[0]).panel;
      return `minmax(${panel?.drawing?.place ? `min(${panel.wantedWidth}px, ${room})` : 0}, ${width}fr)`;
    };
    this.columns.style.setProperty("--widths", columns.map(width).join(" "));
  }

  arrange(columns) {
    const slots = columns.map((column) => column.slots.map(() => new Slot(this)));
    this.slots = slots.flat();
    this.columns.replaceChildren(...slots.map((column) => html("div", { class: "column" }, column.map((slot) => slot.element))));
  }

  get selectedStep() {
    return this.scene.steps.indexOf(this.selection);
  }

  // The current step while the user steps through the run, or null. Panels dim what has not run or is not alive.
  get step() {
    return this.run.stepping && this.selectedStep >= 0 ? this.selectedStep : null;
  }

  stepTo(step) {
    this.select(this.scene.steps[clamp(step, 0, this.scene.steps.length - 1)]);
    this.run.stepping = true;
    this.refresh();
  }

  // Highlights at once; the inspector follows when the host answers. `origin`, the clicked panel, does not scroll.
  select(key, origin) {
    this.run.stepping = false;
    if (key !== this.selection) {
      this.pending = { key, origin, since: performance.now() };
      this.send({ select: key, drawn: this.graphs.filter((panel) => panel.holds(key)).map(({ drawing }) => drawing.title) });
      this.highlight(key, [], origin);
    }
    setTimeout(() => this.refresh()); // send the message to the host before redrawing
  }

  inspect(key, sheet) {
    const pending = this.pending && performance.now() - this.pending.since < ANSWER_TIMEOUT_MS ? this.pending : null;
    if (pending && pending.key !== key) return; // the answer to an earlier click
    const origin = pending?.origin;
    const scrolled = key === this.inspected ? this.inspector.querySelector(".sheet")?.scrollTop : 0;
    if (key !== this.inspected && !this.isRestored) this.highlight(key, sheet.lit, origin);
    this.isRestored = false;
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
    this.states.touch();
  }
}
