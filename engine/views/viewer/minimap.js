// The whole graph as a strip beside it. Networks are long and thin, so its two axes have scales of their own.

const MINIMAP_WIDTH = 34;

class Minimap {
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
    const distance = (shape) => Math.hypot(middle(shape)[0] - x, 4 * (middle(shape)[1] - y));
    const nearest = shapes.reduce((best, shape) => (distance(shape) < distance(best) ? shape : best));
    this.panel.centreOn(middle(nearest)[0], y); // never on an empty part of a wide graph
  }

  draw() {
    const { bounds, sight, shapes } = this.panel;
    this.element.hidden = contains(sight, bounds);
    if (this.element.hidden) return;
    const height = Math.round(this.element.clientHeight * devicePixelRatio);
    if (this.picture.height !== height) this.paint(Math.round(this.element.clientWidth * devicePixelRatio), height);
    const percent = (y) => 100 * clamp((y - bounds.y) / bounds.height, 0, 1);
    this.window.style.top = `${percent(sight.y)}%`;
    this.window.style.height = `${percent(sight.y + sight.height) - percent(sight.y)}%`;
    const lit = shapes.find((shape) => this.panel.isLit(shape));
    this.marker.hidden = !lit;
    if (lit) this.marker.style.top = `${percent(middle(lit)[1])}%`;
  }

  paint(width, height) {
    const { bounds, shapes } = this.panel;
    Object.assign(this.picture, { width, height });
    const pen = this.picture.getContext("2d");
    const [across, down] = [(width - 6) / bounds.width, height / bounds.height];
    for (const shape of shapes.filter(({ key }) => !key.startsWith("%"))) {
      pen.fillStyle = shape.heat === null ? shape.color : HEAT_COLOR;
      pen.globalAlpha = shape.heat === null ? 0.8 : 0.08 + 0.92 * shape.heat;
      const [x, y] = [3 + (shape.x - bounds.x) * across, (shape.y - bounds.y) * down];
      pen.fillRect(x, y, Math.max(shape.width * across, 2), Math.max(shape.height * down, 1));
    }
  }
}
