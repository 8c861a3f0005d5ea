// Panels that share one selection, and the inspector.
//
//   const viewer = new Viewer(parent, send);
//   viewer.show(scene);          // scene.py makes it
//   viewer.inspect(key, sheet);  // inspector.py makes it
//
// `send` is told {select: key or null}, {action: number} or {toggle: key}. It answers a selection by calling `inspect`.

const PANELS = { graph: GraphPanel, chart: ChartPanel, sheet: SheetPanel };
const MOST_REMEMBERED = 200;

// Shows one of its panels, and builds it anew only when its content changes.
class Slot {
  constructor(viewer) {
    this.viewer = viewer;
    this.header = html("header");
    this.body = html("div", { class: "body" });
    this.element = html("div", { class: "slot" }, this.header, this.body);
    new ResizeObserver(() => this.panel?.mark()).observe(this.body);
  }

  // Turns to the chart that has the selection, such as another backend's arena.
  reveal() {
    const holds = (panel) => panel.bars?.some(([key]) => this.viewer.lit.has(key));
    const holder = this.slot.panels.find(holds);
    if (holder && !holds(this.data)) this.turnTo(holder.title);
    this.panel.reveal?.();
  }

  turnTo(title) {
    this.kept.title = title;
    this.show(this.slot);
  }

  show(slot) {
    const { panels, height } = (this.slot = slot);
    this.element.style.flexGrow = height;
    this.element.classList.toggle("fitted", !height);
    this.kept = this.viewer.remembered(`tabs ${panels.map(({ title }) => title).sort()}`, { title: null });
    const data = (this.data = panels.find(({ title }) => title === this.kept.title) ?? panels[0]);
    const content = this.viewer.scene.name + JSON.stringify(data);
    if (content !== this.content) {
      this.content = content;
      this.panel = new PANELS[data.kind](this.viewer, data);
      this.body.replaceChildren(this.panel.element);
      this.panel.mark();
    }
    const tab = ({ title }) => {
      const click = () => this.turnTo(title);
      return html("button", { role: "tab", "aria-selected": title === data.title, click }, title);
    };
    const titles = panels.length > 1 ? panels.map(tab) : html("h3", {}, data.title);
    this.header.replaceChildren();
    fill(this.header, {}, [titles, html("span", { class: "caption muted", title: data.caption }, data.caption), this.panel.tools]);
    this.element.dataset.panel = data.title;
  }
}

class Viewer {
  constructor(parent, send) {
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
    this.element = html("div", { class: "viewer" }, html("div", { class: "main" }, toolbar, this.columns), this.inspector);
    parent.append(this.element);
  }

  // Zoom and open tabs are kept outside the page's elements, so that they outlive this viewer.
  remembered(name, first) {
    const memory = (window.glassrunMemory ??= new Map());
    const key = `${this.scene.name} ${name}`;
    const value = memory.get(key) ?? first;
    memory.delete(key);
    memory.set(key, value);
    if (memory.size > MOST_REMEMBERED) memory.delete(memory.keys().next().value);
    return value;
  }

  show(scene) {
    this.scene = scene;
    const shape = scene.columns.map(({ slots, width }) => `${slots.length} ${width}`).join();
    if (shape !== this.shape) this.arrange(scene.columns);
    this.shape = shape;
    scene.columns.flatMap(({ slots }) => slots).forEach((slot, position) => this.slots[position].show(slot));
    this.mark();
  }

  arrange(columns) {
    const slots = columns.map((column) => column.slots.map(() => new Slot(this)));
    this.slots = slots.flat();
    this.columns.style.gridTemplateColumns = columns.map(({ width }) => `minmax(0, ${width}fr)`).join(" ");
    this.columns.replaceChildren(...slots.map((column) => html("div", { class: "column" }, column.map((slot) => slot.element))));
  }

  get selectedStep() {
    return this.scene.steps.indexOf(this.selection);
  }

  // While the reader steps through the run: the step. What has not run yet, or is not alive, is dimmed.
  get step() {
    return this.stepping && this.selectedStep >= 0 ? this.selectedStep : null;
  }

  stepTo(step) {
    this.select(this.scene.steps[clamp(step, 0, this.scene.steps.length - 1)]);
    this.stepping = true;
    this.mark();
  }

  // Lights up at once; the inspector follows when the host answers. `origin` already has it in sight.
  select(key, origin) {
    this.stepping = false;
    if (key !== this.selection) {
      this.awaited = { key, origin, since: performance.now() };
      this.send({ select: key });
      this.highlight(key, [], origin);
    }
    setTimeout(() => this.mark()); // the host's message leaves first
  }

  inspect(key, sheet) {
    const awaited = this.awaited && performance.now() - this.awaited.since < 3000 ? this.awaited : null;
    if (awaited && awaited.key !== key) return; // the answer to an earlier click
    const origin = awaited?.origin;
    const scrolled = key === this.inspected ? this.inspector.querySelector(".sheet")?.scrollTop : 0;
    if (key !== this.inspected) this.highlight(key, sheet.lit, origin);
    [this.awaited, this.inspected, this.selection, this.lit] = [null, key, key, new Set([key, ...sheet.lit])];
    const close = key && button("✕", "Clear the selection", () => this.select(null));
    const body = new SheetPanel(this, sheet).element;
    this.inspector.replaceChildren(
      html("header", {}, html("h3", { title: sheet.title }, sheet.color && dot(sheet.color), sheet.title), close),
      html("div", { class: "name muted" }, sheet.caption),
      body,
    );
    body.scrollTop = scrolled;
    this.mark();
  }

  highlight(key, others, origin) {
    this.selection = key;
    this.lit = new Set([key, ...others]);
    for (const slot of this.slots) if (slot.panel !== origin) slot.reveal();
  }

  mark() {
    for (const { panel } of this.slots) panel.mark();
    this.stepper.mark();
  }
}
