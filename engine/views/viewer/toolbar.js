// The search box, and the slider that steps through the execution.

import { button, html } from "./dom.js";
import { clamp } from "./numbers.js";

const MAX_MATCHES = 30;

export class Search {
  constructor(viewer) {
    this.viewer = viewer;
    this.input = html("input", {
      type: "search",
      placeholder: "Search by name, type or index",
      "aria-label": "Search",
      input: () => this.update(),
      focus: () => this.update(),
      blur: () => this.list.replaceChildren(),
      keydown: (event) => this.press(event),
    });
    // The input keeps the focus, or the list would be gone before the click.
    this.list = html("div", { class: "matches", role: "listbox", mousedown: (event) => event.preventDefault() });
    this.element = html("div", { class: "search" }, this.input, this.list);
  }

  // Exact matches of an index, a label or a name come before partial matches.
  find(query) {
    const [exact, partial] = [[], []];
    const { searchable, bodies } = this.viewer.scene;
    const inBodies = bodies.flatMap((body) => body.searchable.map((entry) => ({ ...entry, body })));
    for (const entry of searchable.concat(inBodies)) {
      const [key, ...words] = [entry.key, entry.label, entry.name].map((text) => text.toLowerCase());
      if (key === query || key.slice(1) === query || words.includes(query)) exact.push(entry);
      else if (words.some((word) => word.includes(query))) partial.push(entry);
    }
    return exact.concat(partial);
  }

  update(active = 0) {
    const query = this.input.value.trim().toLowerCase();
    const matches = query ? this.find(query) : [];
    this.listed = matches.slice(0, MAX_MATCHES);
    this.active = clamp(active, 0, this.listed.length - 1);
    const options = this.listed.map((entry, row) => {
      const { key, label, name, body } = entry;
      const attributes = { role: "option", "aria-selected": row === this.active, click: () => this.choose(entry) };
      return html("div", attributes, html("b", {}, `${key} ${label}`), " ", html("span", { class: "muted" }, body ? `in ${body.title}: ${name}` : name));
    });
    const rest = matches.length - options.length;
    const remark = rest ? `and ${rest.toLocaleString("en")} more` : query && !matches.length && "Nothing matches.";
    this.list.replaceChildren(...options, ...(remark ? [html("div", { class: "muted" }, remark)] : []));
    options[this.active]?.scrollIntoView({ block: "nearest" });
  }

  press(event) {
    event.stopPropagation(); // Streamlit has keyboard shortcuts on plain letters
    if (event.key === "Enter" && this.listed?.length) this.choose(this.listed[this.active]);
    if (event.key === "ArrowDown") this.update(this.active + 1);
    if (event.key === "ArrowUp") this.update(this.active - 1);
    if (event.key === "Escape") this.input.blur();
  }

  // A host that cannot open bodies, as the HTML report, shows the operation that holds the match.
  choose({ key, body }) {
    this.input.blur();
    if (body && body.action !== false) this.viewer.send({ action: body.action, inside: key });
    else this.viewer.select(body?.holder ?? key);
  }
}

export class Stepper {
  constructor(viewer) {
    this.viewer = viewer;
    const slide = ({ target }) => viewer.stepTo(Number(target.value));
    this.slider = html("input", { type: "range", min: 0, "aria-label": "Execution step", input: slide });
    this.label = html("span", { class: "muted position" });
    this.stop = button("✕", "Stop stepping", () => viewer.select(null));
    const by = (change) => () => viewer.stepTo(viewer.selectedStep + change);
    const [back, forth] = [button("◀", "Previous step", by(-1)), button("▶", "Next step", by(1))];
    this.element = html("div", { class: "stepper" }, this.label, back, this.slider, forth, this.stop);
  }

  refresh() {
    const { scene, selectedStep, step } = this.viewer;
    this.element.hidden = !scene.steps.length;
    this.slider.max = scene.steps.length - 1;
    this.slider.value = Math.max(selectedStep, 0);
    this.stop.disabled = step === null;
    this.label.textContent = selectedStep < 0 ? "Step through the run" : `Step ${selectedStep} (0–${scene.steps.length - 1})`;
  }
}
