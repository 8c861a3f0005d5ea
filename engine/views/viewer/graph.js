// Draws a `Drawing` of scene.py: the graph, at the positions that Graphviz chose.

import { button, dot, html, keyAt, oncePerFrame, onDragOrClick, onWheelZoom, svg } from "./dom.js";
import { HEAT_COLOR, Minimap, MINIMAP_WIDTH } from "./minimap.js";
import { boundsOf, centre, clamp, contains, duration, largest, overlaps, size, smallest } from "./numbers.js";
import { download, standaloneSvg } from "./save.js";

const CULLING_THRESHOLD = 400; // with more shapes than this, only the visible ones are in the DOM
const SMALL_KINDS = new Set(["tensor", "constant", "copy"]);
const HEAT = { time: (shape) => shape.us, bytes: (shape) => shape.nbytes };
const LEGEND_HEIGHT = 24;

export class GraphPanel {
  constructor(viewer, drawing) {
    this.viewer = viewer;
    this.drawing = drawing;
    // These are copies, because the panel keeps each one's element on it.
    this.shapes = drawing.shapes.map((shape) => ({ ...shape }));
    this.arrows = drawing.arrows.map((arrow) => ({ ...arrow, ...boundsOf(arrow.points) }));
    this.bounds = boundsOf(this.shapes.flatMap(({ x, y, width, height }) => [[x, y], [x + width, y + height]]));
    this.critical = new Set(drawing.critical);
    this.state = viewer.savedState(`graph ${drawing.title}`, { scale: 1, anchors: [], colors: "backend", criticalPath: false });

    this.layers = { arrows: svg("g"), shapes: svg("g") };
    this.content = svg("g", {}, drawing.frames.map(frameElement), this.layers.arrows, this.layers.shapes);
    this.canvas = svg("svg", { class: "graph", role: "img", "aria-label": drawing.title }, this.content);
    this.minimap = new Minimap(this);
    this.legend = html("div", { class: "legend" });
    const zoom = (factor) => () => this.zoom(factor, this.canvas.clientWidth / 2, this.canvas.clientHeight / 2);
    const zooming = [button("+", "Zoom in", zoom(1.4)), button("−", "Zoom out", zoom(1 / 1.4)), button("⤢", "Show all", () => this.fit())];
    this.element = html("div", { class: "stage" }, this.canvas, this.minimap.element, this.legend, html("div", { class: "zoom" }, zooming));
    this.tools = [...this.colorControls(), button("SVG", "Download this drawing as SVG", () => this.save())];
    this.refresh = oncePerFrame(() => this.draw());

    onDragOrClick(this.canvas, (dx, dy) => this.moveTo(this.x + dx, this.y + dy), (key) => viewer.select(key, this));
    onWheelZoom(this.canvas, (factor, x, y) => this.zoom(factor, x, y));
    this.canvas.addEventListener("dblclick", (event) => event.target.closest(".group, .frame") && viewer.send({ toggle: keyAt(event) }));
    this.recolor();
  }

  // Drawings with legends of their own, such as the two of a diff, are coloured alike.
  legendControls() {
    const names = Object.keys(this.drawing.legends);
    if (!names.includes(this.state.colors)) this.state.colors = names[0];
    const change = ({ target: { value } }) => {
      for (const { panel } of this.viewer.slots.filter(({ panel }) => panel.chooser)) {
        panel.state.colors = panel.chooser.value = value;
        panel.recolor();
      }
    };
    this.chooser = html("select", { "aria-label": "Colour by", change }, names.map((value) => html("option", { value }, `by ${value}`)));
    this.chooser.value = this.state.colors;
    return [this.chooser];
  }

  get legendEntries() {
    return Object.entries(this.drawing.legends?.[this.state.colors] ?? this.drawing.legend);
  }

  colorControls() {
    if (this.drawing.legends) return this.legendControls();
    const timed = this.critical.size > 0;
    const options = ["backend", ...(timed ? ["time"] : []), "bytes"];
    if (!options.includes(this.state.colors)) this.state.colors = "backend";
    const choose = (setting) => ({ target }) => {
      this.state[setting] = target.type === "checkbox" ? target.checked : target.value;
      this.recolor();
    };
    const colors = html("select", { "aria-label": "Colour by", change: choose("colors") }, options.map((value) => html("option", { value }, `by ${value}`)));
    colors.value = this.state.colors;
    const path = html("input", { type: "checkbox", checked: this.state.criticalPath ? "" : null, change: choose("criticalPath") });
    return [timed && html("label", { title: this.viewer.scene.glossary["critical path"] }, path, "critical path"), colors];
  }

  // Saves the whole drawing as it looks now. For that moment, the shapes outside the view are attached too.
  save() {
    const { colors, criticalPath } = this.state;
    const name = `${this.drawing.file_name}-by-${colors}${criticalPath && this.critical.size ? "-critical-path" : ""}.svg`;
    this.placeAll(() => true);
    this.canvas.classList.remove("distant");
    const key = colors in HEAT ? [[this.heatKey, HEAT_COLOR]] : this.legendEntries;
    download(name, standaloneSvg(this.content, key));
    this.refresh();
  }

  recolor() {
    const heat = HEAT[this.state.colors];
    const most = heat ? largest(this.shapes.map(heat)) : 0;
    for (const shape of this.shapes) {
      shape.heat = heat ? Math.sqrt(heat(shape) / (most || 1)) : null;
      shape.color = shape.colors?.[this.state.colors] ?? shape.color;
      shape.element = null;
    }
    const top = heat === HEAT.time ? duration(most) : `${size(most)} out`;
    const scale = heat && ["0", html("span", { class: "ramp", tint: HEAT_COLOR }), top];
    this.heatKey = `the strongest colour is ${top}`;
    const entries = this.legendEntries.map(([name, color]) => html("span", {}, dot(color), name));
    this.legend.replaceChildren(...(scale || entries));
    this.minimap.invalidate();
    this.refresh();
  }

  reveal() {
    this.mustReveal = true;
    this.refresh();
  }

  isLit(shape) {
    const { lit } = this.viewer;
    return lit.has(shape.key) || shape.members.some((key) => lit.has(key));
  }

  moveTo(x, y) {
    [this.x, this.y] = [x, y];
    this.refresh();
  }

  centreOn(x, y) {
    const { scale } = this.state;
    this.moveTo(this.canvas.clientWidth / 2 - x * scale, this.canvas.clientHeight / 2 - y * scale);
  }

  zoom(factor, x, y) {
    const change = clamp(this.state.scale * factor, Math.min(this.fittingScale(), 0.3), 3) / this.state.scale;
    this.state.scale *= change;
    this.moveTo(x - (x - this.x) * change, y - (y - this.y) * change);
  }

  fittingScale() {
    return Math.min((this.canvas.clientWidth - 30) / this.bounds.width, (this.canvas.clientHeight - 40) / this.bounds.height);
  }

  fit() {
    this.state.scale = Math.min(this.fittingScale(), 1.3);
    this.centreOn(...centre(this.bounds));
  }

  // After a new layout, a shape that was visible stays where it was. A new model opens at its input, large enough to read.
  setInitialView() {
    for (const { key, x, y } of this.state.anchors) {
      const shape = this.shapes.find((shape) => shape.key === key && shape.kind !== "copy");
      if (shape) return this.moveTo(this.canvas.clientWidth / 2 + x - centre(shape)[0] * this.state.scale, y - shape.y * this.state.scale);
    }
    if (this.fittingScale() >= 0.8) return this.fit();
    const ports = this.shapes.filter((shape) => shape.kind === "port");
    const first = this.shapes.find((shape) => shape.kind !== "port") ?? ports[0];
    const top = smallest(this.shapes.filter((shape) => Math.abs(shape.y - first.y) < 120).map((shape) => shape.y));
    const room = this.canvas.clientWidth - MINIMAP_WIDTH;
    this.state.scale = clamp((room - 16) / this.bounds.width, 0.85, 1);
    const middleX = centre(this.bounds.width * this.state.scale < room ? this.bounds : first)[0];
    this.moveTo(room / 2 - middleX * this.state.scale, 14 - top * this.state.scale);
  }

  get viewport() {
    const { scale } = this.state;
    return { x: -this.x / scale, y: -this.y / scale, width: this.canvas.clientWidth / scale, height: this.canvas.clientHeight / scale };
  }

  scrollToSelection() {
    const { selection } = this.viewer;
    const own = this.shapes.filter((shape) => shape.key === selection);
    const targets = own.length ? own : this.shapes.filter((shape) => this.isLit(shape));
    const aboveLegend = { ...this.viewport, height: this.viewport.height - LEGEND_HEIGHT / this.state.scale };
    if (targets.length && !targets.some((shape) => contains(aboveLegend, shape))) this.centreOn(...centre(targets[0]));
    this.mustReveal = false;
  }

  draw() {
    if (!this.canvas.clientHeight || !this.shapes.length) return;
    const { selection } = this.viewer;
    if (this.x === undefined) {
      this.mustReveal ||= selection !== this.state.lastSelection; // it was selected on another page, or was hidden
      this.setInitialView();
    }
    this.x += (this.canvas.clientWidth - (this.width ?? this.canvas.clientWidth)) / 2; // a resized panel keeps its middle
    this.width = this.canvas.clientWidth;
    if (this.shapes.some((shape) => shape.key === selection)) this.state.lastSelection = selection;
    if (this.mustReveal) this.scrollToSelection();
    const { viewport } = this;
    const shown = (item) => this.shapes.length <= CULLING_THRESHOLD || overlaps(viewport, item);
    this.content.setAttribute("transform", `translate(${this.x} ${this.y}) scale(${this.state.scale})`);
    this.canvas.classList.toggle("distant", this.state.scale < 0.35);
    this.placeAll(shown);
    this.minimap.draw();
    this.saveAnchors(viewport);
  }

  placeAll(shown) {
    for (const shape of this.shapes) this.place(shape, shown(shape), this.layers.shapes, shapeElement, [shape]);
    for (const arrow of this.arrows) {
      this.place(arrow, shown(arrow), this.layers.arrows, arrowElement, [this.shapes[arrow.source], this.shapes[arrow.target]]);
    }
  }

  // Attaches or detaches the element of a shape or an arrow. It is dimmed if one of `shapes` is.
  place(item, shown, layer, build, shapes) {
    if (item.attached && (!shown || item.attached !== item.element)) item.attached = item.attached.remove();
    if (!shown) return;
    item.attached ??= layer.appendChild((item.element ??= build(item)));
    const { step, selection, lit } = this.viewer;
    const offPath = this.state.criticalPath && this.critical.size > 0 && shapes.some((shape) => !this.onPath(shape));
    item.element.classList.toggle("lit", item.members ? this.isLit(item) : lit.has(item.key));
    item.element.classList.toggle("selected", item.key === selection);
    item.element.classList.toggle("dim", offPath || (step !== null && shapes.some((shape) => shape.step > step)));
  }

  onPath(shape) {
    return shape.key.startsWith("%") || [shape.key, ...shape.members].some((key) => this.critical.has(key));
  }

  // Anchors are the screen positions of some visible shapes, from which `setInitialView` restores the view.
  saveAnchors(viewport) {
    const { scale } = this.state;
    const distance = (shape) => (shape.key === this.viewer.selection ? -1 : Math.abs(shape.y - viewport.y));
    const stable = this.shapes.filter((shape) => !["permute", "copy", "constant"].includes(shape.kind));
    const visible = stable.filter((shape) => overlaps(viewport, shape)).sort((a, b) => distance(a) - distance(b));
    this.state.anchors = visible.slice(0, 20).map((shape) => {
      return { key: shape.key, x: this.x + centre(shape)[0] * scale - this.canvas.clientWidth / 2, y: this.y + shape.y * scale };
    });
  }
}

function shapeElement({ key, kind, x, y, width, height, lines, color, colors, name, heat }) {
  const small = SMALL_KINDS.has(kind);
  const outline =
    kind === "permute"
      ? svg("path", { d: `M10 0H${width - 10}L${width} ${height / 2}L${width - 10} ${height}H10L0 ${height / 2}Z` })
      : svg("rect", { width, height, rx: { tensor: 8, copy: 8, port: 14, constant: 1 }[kind] ?? 4 });
  const texts = lines.map((line, row) => svg("text", { x: width / 2, y: small ? 11.5 : 14.5 + 12 * row, class: row || small ? "fact" : null }, line));
  const pile = kind === "group" && svg("rect", { class: "pile", x: 4, y: 4, width, height, rx: 4 });
  const tip = svg("title", {}, [...lines, name, kind === "copy" && "drawn again here, far from its def"].filter(Boolean).join("\n"));
  const heated = heat !== null && !key.startsWith("%");
  const attributes = { class: `node ${kind}`, "data-key": key, transform: `translate(${x} ${y})`, tint: heated ? HEAT_COLOR : color };
  const element = svg("g", attributes, tip, pile, outline, texts);
  if (heated) element.style.setProperty("--strength", `${65 * heat}%`);
  else if (colors) element.style.setProperty("--strength", "38%");
  return element;
}

function arrowElement({ key, points }) {
  const [[x, y], [tipX, tipY]] = points.slice(-2);
  const [dx, dy] = [(tipY - y) * 0.45, (x - tipX) * 0.45];
  const d = `M${points[0]}C${points.slice(1, -1).join(" ")}`;
  const head = svg("path", { class: "head", d: `M${x + dx} ${y + dy}L${tipX} ${tipY}L${x - dx} ${y - dy}Z` });
  return svg("g", { class: "edge", "data-key": key }, svg("title", {}, key), svg("path", { class: "grip", d }), svg("path", { d }), head);
}

function frameElement({ key, name, color, x, y, width, height }) {
  const label = svg("text", { x: x + 6, y: y + 12 }, name);
  const tip = svg("title", {}, `${name}\nDouble-click to collapse`);
  return svg("g", { class: "frame", "data-key": key, tint: color }, tip, svg("rect", { x, y, width, height, rx: 6 }), label);
}
