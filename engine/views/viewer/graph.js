// Draws a `Drawing` of scene.py: the graph, at the positions that Graphviz chose.

import { placeElement } from "./crumbs.js";
import { button, dot, html, oncePerFrame, onDragOrClick, onWheelZoom, svg } from "./dom.js";
import { HEAT_COLOR, Minimap, MINIMAP_WIDTH } from "./minimap.js";
import { boundsOf, centre, clamp, contains, duration, largest, overlaps, size, smallest } from "./numbers.js";
import { download, standaloneSvg } from "./save.js";
import { arrowElement, frameElement, shapeElement } from "./shapes.js";

const CULLING_THRESHOLD = 400; // with more shapes than this, only the visible ones are in the DOM
const HEAT = { time: (shape) => shape.us, bytes: (shape) => shape.nbytes };
const LEGEND_HEIGHT = 24;
const READABLE_SCALE = 0.75;
const MAX_SCALE = 3;
const ANCHORS = 4;
const DOUBLE_CLICK_MS = 250;
const GROWING_MS = 180;

export class GraphPanel {
  // `previous` is the panel that this one replaces.
  constructor(viewer, drawing, previous) {
    this.viewer = viewer;
    this.drawing = drawing;
    // These are copies, because the panel keeps each one's element on it.
    this.shapes = drawing.shapes.map((shape) => ({ ...shape }));
    this.arrows = drawing.arrows.map((arrow) => ({ ...arrow, ...boundsOf(arrow.points) }));
    const corners = [...drawing.shapes, ...drawing.frames].flatMap(({ x, y, width, height }) => [[x, y], [x + width, y + height]]);
    this.bounds = boundsOf([...corners, ...drawing.arrows.flatMap(({ points }) => points)]);
    this.critical = new Set(drawing.critical);
    this.isTimed = !drawing.legends && this.shapes.some((shape) => shape.us > 0);
    this.level = drawing.place?.level ?? "flat";
    // A level that nobody has moved has no anchors, and opens fitted to whatever screen it is on.
    this.view = viewer.savedState(`view ${drawing.title} ${this.level}`, { scale: 1, anchors: [], selection: "" });
    this.scale = 1;
    // Drawings with legends of their own, such as the two of a diff, are coloured alike.
    this.style = viewer.savedState(drawing.legends ? "legend" : "colouring", { colors: "", criticalPath: false });
    this.cameFrom = previous?.x !== undefined && previous.level !== this.level && drawing.place ? previous.snapshot() : null;

    this.layers = { arrows: svg("g"), shapes: svg("g") };
    this.frames = drawing.frames.map(frameElement);
    this.content = svg("g", {}, this.frames, this.layers.arrows, this.layers.shapes);
    this.canvas = svg("svg", { class: "graph", role: "img", "aria-label": drawing.title }, svg("g", {}, this.content));
    this.minimap = new Minimap(this);
    this.legend = html("div", { class: "legend" });
    const zoom = (factor) => () => this.zoom(factor);
    const zooming = [button("+", "Zoom in", zoom(1.4)), button("−", "Zoom out", zoom(1 / 1.4)), button("⤢", "Show all", () => this.showAll())];
    const stage = html("div", { class: "stage" }, this.canvas, this.minimap.element, this.legend, html("div", { class: "zoom" }, zooming));
    this.element = html("div", { class: "drawing" }, drawing.place && placeElement(drawing.place, (level) => this.open(level)), stage);
    this.tools = [...this.colorControls(), button("SVG", "Download this drawing as SVG", () => this.save())];
    this.refresh = oncePerFrame(() => this.draw());

    onDragOrClick(this.canvas, (dx, dy) => this.moveTo(this.x + dx, this.y + dy), (key) => this.click(key));
    onWheelZoom(this.canvas, (factor, x, y) => this.zoom(factor, x, y));
    this.canvas.addEventListener("dblclick", ({ target }) => this.open(target.closest("[data-opens]")?.dataset.opens));
    this.recolor();
  }

  // A module's sheet plans the model again, so it is not asked for while the click may become a double click.
  click(key) {
    clearTimeout(this.clicking);
    const mayOpen = [...this.shapes, ...this.drawing.frames].some((shape) => shape.key === key && shape.opens);
    if (mayOpen) this.clicking = setTimeout(() => this.viewer.select(key, this), DOUBLE_CLICK_MS);
    else this.viewer.select(key, this);
  }

  open(level) {
    clearTimeout(this.clicking);
    if (level) this.viewer.open(level, this.drawing.title);
  }

  holds(key) {
    return [...this.shapes, ...this.arrows, ...this.drawing.frames].some((item) => item.key === key);
  }

  get colorings() {
    return this.drawing.legends ? Object.keys(this.drawing.legends) : ["backend", ...(this.isTimed ? ["time"] : []), "bytes"];
  }

  get colors() {
    return this.colorings.includes(this.style.colors) ? this.style.colors : this.colorings[0];
  }

  get legendEntries() {
    return Object.entries(this.drawing.legends?.[this.colors] ?? this.drawing.legend);
  }

  colorControls() {
    const choose = (setting) => ({ target }) => {
      this.style[setting] = target.type === "checkbox" ? target.checked : target.value;
      for (const panel of this.viewer.graphs) panel.recolor();
    };
    const options = this.colorings.map((value) => html("option", { value }, `by ${value}`));
    this.chooser = html("select", { "aria-label": "Colour by", change: choose("colors") }, options);
    const path = html("input", { type: "checkbox", checked: this.style.criticalPath ? "" : null, change: choose("criticalPath") });
    return [this.isTimed && html("label", { title: this.viewer.scene.glossary["critical path"] }, path, "critical path"), this.chooser];
  }

  // Saves the whole drawing as it looks now. For that moment, the shapes outside the view are attached too.
  save() {
    const { colors, style: { criticalPath } } = this;
    const name = `${this.drawing.file_name}-by-${colors}${criticalPath && this.isTimed ? "-critical-path" : ""}.svg`;
    this.placeAll(() => true);
    this.canvas.classList.remove("distant");
    const key = colors in HEAT ? [[this.heatKey, HEAT_COLOR]] : this.legendEntries;
    download(name, standaloneSvg(this.content, key));
    this.refresh();
  }

  recolor() {
    const heat = HEAT[(this.chooser.value = this.colors)];
    const most = heat ? largest(this.shapes.map(heat)) : 0;
    for (const shape of this.shapes) {
      shape.heat = heat ? Math.sqrt(heat(shape) / (most || 1)) : null;
      shape.color = shape.colors?.[this.colors] ?? shape.color;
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
    const { lit, selection } = this.viewer;
    return selection !== this.level && (lit.has(shape.key) || shape.members.some((key) => lit.has(key)));
  }

  moveTo(x, y) {
    [this.x, this.y, this.isMoved] = [x, y, true];
    this.refresh();
  }

  centreOn(x, y) {
    this.moveTo(this.canvas.clientWidth / 2 - x * this.scale, this.canvas.clientHeight / 2 - y * this.scale);
  }

  zoom(factor, x = this.canvas.clientWidth / 2, y = this.canvas.clientHeight / 2) {
    const change = this.bounded(this.scale * factor) / this.scale;
    this.scale *= change;
    this.moveTo(x - (x - this.x) * change, y - (y - this.y) * change);
  }

  bounded(scale) {
    return clamp(scale, Math.min(this.fittingScale(), 0.3), MAX_SCALE);
  }

  // In steps, so that the columns do not shift with every pin.
  get wantedWidth() {
    return 60 * Math.ceil((0.9 * this.bounds.width + 20) / 60);
  }

  fittingScale() {
    return Math.min((this.canvas.clientWidth - 16) / this.bounds.width, (this.canvas.clientHeight - LEGEND_HEIGHT - 12) / this.bounds.height);
  }

  showAll() {
    this.scale = Math.min(this.fittingScale(), 1.25);
    const [x, y] = centre(this.bounds);
    this.centreOn(x, y + LEGEND_HEIGHT / 2 / this.scale);
  }

  // A drawing opens whole, if its text can then be read. Otherwise it opens at its top, large enough to read.
  setOpeningView() {
    if (this.fittingScale() >= READABLE_SCALE) this.showAll();
    else {
      const first = this.shapes.find((shape) => shape.kind !== "port") ?? this.shapes[0];
      const near = this.drawing.place ? [this.bounds] : this.shapes.filter((shape) => Math.abs(shape.y - first.y) < 120);
      const room = this.canvas.clientWidth - MINIMAP_WIDTH;
      this.scale = clamp((room - 16) / this.bounds.width, READABLE_SCALE, 1);
      const middleX = centre(this.bounds.width * this.scale < 1.5 * room ? this.bounds : first)[0];
      this.moveTo(room / 2 - middleX * this.scale, 14 - smallest(near.map((shape) => shape.y)) * this.scale);
    }
    this.isMoved = false;
  }

  // After a new layout, a shape that was visible stays where it was. So does the view, from one layer to the next.
  setInitialView() {
    const { cameFrom, view } = this;
    if (cameFrom?.isMoved && cameFrom.siblings.includes(this.level)) {
      this.scale = cameFrom.scale;
      return this.moveTo(cameFrom.left - this.bounds.x * this.scale, cameFrom.top - this.bounds.y * this.scale);
    }
    for (const [key, x, y] of view.anchors.filter(Array.isArray)) {
      const shape = this.shapes.find((shape) => shape.key === key && isStable(shape));
      if (!shape || !Number.isFinite(x + y)) continue;
      this.scale = this.bounded(view.scale);
      return this.moveTo(this.canvas.clientWidth / 2 + x - centre(shape)[0] * this.scale, y - shape.y * this.scale);
    }
    this.setOpeningView();
  }

  // What the next level needs to know of this one. Rectangles are in the window's coordinates.
  snapshot() {
    const { scale, isMoved, level, drawing: { place } } = this;
    const { x: left, y: top } = this.onCanvas(this.bounds);
    const doors = new Map(this.shapes.filter(({ opens }) => opens).map((shape) => [shape.opens, this.inWindow(shape)]));
    const [crumbs, siblings] = [place?.crumbs ?? [], place?.siblings ?? []].map((list) => list.map(({ opens }) => opens));
    return { scale, isMoved, level, left, top, doors, crumbs, siblings, whole: this.inWindow(this.bounds) };
  }

  onCanvas({ x, y, width, height }) {
    return { x: this.x + x * this.scale, y: this.y + y * this.scale, width: width * this.scale, height: height * this.scale };
  }

  inWindow(rectangle) {
    const [{ x, y, width, height }, canvas] = [this.onCanvas(rectangle), this.canvas.getBoundingClientRect()];
    return { x: x + canvas.x, y: y + canvas.y, width, height };
  }

  // An opened module grows out of its box. A closed one shrinks into its box, which is marked and kept in sight.
  arrive({ doors, crumbs, whole }) {
    const closed = this.shapes.find((shape) => crumbs.includes(shape.key) && !shape.marks.includes("outside"));
    if (closed) {
      closed.marks = [...closed.marks, "visited"];
      this.bringIntoSight([closed]);
    }
    const [from, to] = closed ? [whole, this.inWindow(closed)] : [doors.get(this.level), this.inWindow(this.bounds)];
    if (!from || matchMedia("(prefers-reduced-motion: reduce)").matches) return;
    const scale = clamp(from.width / to.width, 0.3, 2);
    const canvas = this.canvas.getBoundingClientRect();
    const [x, y] = [canvas.x, canvas.y].map((origin, axis) => centre(from)[axis] - origin - (centre(to)[axis] - origin) * scale);
    const start = { transform: `translate(${x}px, ${y}px) scale(${scale})`, opacity: 0.2 };
    this.content.parentElement.animate([start, { transform: "none", opacity: 1 }], { duration: GROWING_MS, easing: "ease-out" });
  }

  get viewport() {
    const { scale } = this;
    return { x: -this.x / scale, y: -this.y / scale, width: this.canvas.clientWidth / scale, height: this.canvas.clientHeight / scale };
  }

  bringIntoSight(targets) {
    const { viewport } = this;
    const clear = { ...viewport, height: viewport.height - LEGEND_HEIGHT / this.scale };
    if (targets.length && !targets.some((shape) => contains(clear, shape))) this.centreOn(...centre(targets[0]));
  }

  scrollToSelection() {
    const { selection } = this.viewer;
    const own = this.shapes.filter((shape) => shape.key === selection);
    if (selection !== this.level) this.bringIntoSight(own.length ? own : this.shapes.filter((shape) => this.isLit(shape)));
    this.mustReveal = false;
  }

  draw() {
    if (!this.canvas.clientHeight || !this.shapes.length) return;
    const { selection } = this.viewer;
    const { clientWidth: width, clientHeight: height } = this.canvas;
    if (this.x === undefined) {
      this.setInitialView();
      if (this.cameFrom) this.arrive(this.cameFrom);
      this.mustReveal = this.holds(selection) && selection !== this.view.selection; // it was selected elsewhere
    } else if (!this.isMoved && (width !== this.width || height !== this.height)) {
      this.setOpeningView();
    } else {
      this.x += (width - this.width) / 2; // a resized panel keeps its middle
    }
    [this.width, this.height] = [width, height];
    if (this.mustReveal) this.scrollToSelection();
    const { viewport } = this;
    const shown = (item) => this.shapes.length <= CULLING_THRESHOLD || overlaps(viewport, item);
    this.content.setAttribute("transform", `translate(${this.x} ${this.y}) scale(${this.scale})`);
    this.canvas.classList.toggle("distant", this.scale < 0.35);
    this.placeAll(shown);
    for (const frame of this.frames) frame.classList.toggle("selected", frame.dataset.key === selection);
    this.minimap.draw();
    if (this.isMoved) this.saveView(viewport);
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
    const offPath = this.style.criticalPath && this.isTimed && shapes.some((shape) => !this.onPath(shape));
    item.element.classList.toggle("lit", item.members ? this.isLit(item) : lit.has(item.key));
    item.element.classList.toggle("selected", item.key === selection);
    item.element.classList.toggle("dim", offPath || (step !== null && shapes.some((shape) => shape.step > step)));
  }

  onPath(shape) {
    return shape.key.startsWith("%") || this.critical.has(shape.key);
  }

  // Anchors are the screen positions of some visible shapes, from which `setInitialView` restores the view.
  saveView(viewport) {
    const { selection } = this.viewer;
    const distance = (shape) => (shape.key === selection && overlaps(viewport, shape) ? -1 : Math.abs(centre(shape)[1] - centre(viewport)[1]));
    const nearest = this.shapes.filter(isStable).sort((a, b) => distance(a) - distance(b));
    const anchors = nearest.slice(0, ANCHORS).map((shape) => {
      const { x, y, width } = this.onCanvas(shape);
      return [shape.key, Math.round(x + width / 2 - this.width / 2), Math.round(y)];
    });
    Object.assign(this.view, { scale: Number(this.scale.toPrecision(4)), anchors, selection: selection ?? "" });
    this.viewer.states.touch();
  }
}

// Whether it is drawn once, and has the same key in the next plan.
const isStable = ({ kind, marks }) => !["permute", "copy", "constant"].includes(kind) && !marks.includes("outside");
