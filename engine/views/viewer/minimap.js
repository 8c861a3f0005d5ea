// A strip that shows the whole graph. Networks are long and thin, so each axis has its own scale.

import { html } from "./dom.js";
import { centre, clamp, contains } from "./numbers.js";

export const MINIMAP_WIDTH = 34;
export const HEAT_COLOR = "#c8372d";

export class Minimap {
  constructor(panel) {
    this.panel = panel;
    this.picture = html("canvas");
    this.window = html("div", { class: "window" });
    this.marker = html("div", { class: "marker" });
    const jump = (event) => event.buttons && this.jump(event);
    const press = (event) => {
      this.element.setPointerCapture(event.pointerId);
      this.jump(event);
    };
    const attributes = { class: "minimap", title: "The whole graph. Drag to move.", pointerdown: press, pointermove: jump };
    this.element = html("div", attributes, this.picture, this.window, this.marker);
  }

  invalidate() {
    this.picture.height = 0;
  }

  jump({ clientX, clientY }) {
    const { bounds, shapes } = this.panel;
    const box = this.element.getBoundingClientRect();
    const x = bounds.x + clamp((clientX - box.left) / box.width, 0, 1) * bounds.width;
    const y = bounds.y + clamp((clientY - box.top) / box.height, 0, 1) * bounds.height;
    const distance = (shape) => Math.hypot(centre(shape)[0] - x, 4 * (centre(shape)[1] - y));
    const nearest = shapes.reduce((best, shape) => (distance(shape) < distance(best) ? shape : best));
    this.panel.centreOn(centre(nearest)[0], y); // a wide graph has empty parts, so go to the nearest shape
  }

  draw() {
    const { bounds, viewport, shapes } = this.panel;
    this.element.hidden = contains(viewport, bounds);
    if (this.element.hidden) return;
    const height = Math.round(this.element.clientHeight * devicePixelRatio);
    if (this.picture.height !== height) this.paint(Math.round(this.element.clientWidth * devicePixelRatio), height);
    const percent = (y) => 100 * clamp((y - bounds.y) / bounds.height, 0, 1);
    this.window.style.top = `${percent(viewport.y)}%`;
    this.window.style.height = `${percent(viewport.y + viewport.height) - percent(viewport.y)}%`;
    const lit = shapes.find((shape) => this.panel.isLit(shape));
    this.marker.hidden = !lit;
    if (lit) this.marker.style.top = `${percent(centre(lit)[1])}%`;
  }

  paint(width, height) {
    const { bounds, shapes } = this.panel;
    Object.assign(this.picture, { width, height });
    const context = this.picture.getContext("2d");
    const [scaleX, scaleY] = [(width - 6) / bounds.width, height / bounds.height];
    for (const shape of shapes.filter(({ key }) => !key.startsWith("%"))) {
      context.fillStyle = shape.heat === null ? shape.color : HEAT_COLOR;
      context.globalAlpha = shape.heat === null ? 0.8 : 0.08 + 0.92 * shape.heat;
      const [x, y] = [3 + (shape.x - bounds.x) * scaleX, (shape.y - bounds.y) * scaleY];
      context.fillRect(x, y, Math.max(shape.width * scaleX, 2), Math.max(shape.height * scaleY, 1));
    }
  }
}
