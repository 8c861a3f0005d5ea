// The keyboard in a graph. Up and down move the selection, and Enter opens it. Escape goes back out.

// Returns whether the key meant something.
export function pressKey(panel, key) {
  const { viewer, drawing: { place } } = panel;
  const boxes = panel.shapes.filter((shape) => !shape.key.startsWith("%") && !shape.marks.includes("outside"));
  boxes.sort((a, b) => a.y + a.height / 2 - b.y - b.height / 2 || a.x - b.x);
  const selected = boxes.findIndex((shape) => shape.key === viewer.selection);
  const layer = place?.siblings.findIndex(({ opens }) => opens === place.level);
  const level = {
    Enter: boxes[selected]?.opens,
    Escape: place?.back,
    Backspace: place?.back,
    ArrowLeft: place?.siblings[layer - 1]?.opens,
    ArrowRight: place?.siblings[layer + 1]?.opens,
  }[key];
  const box = { ArrowDown: boxes[selected + 1], ArrowUp: boxes.at(Math.max(selected - 1, selected < 0 ? -1 : 0)) }[key];
  const zoom = { "+": 1.4, "=": 1.4, "-": 1 / 1.4 }[key];
  if (level) panel.open(level);
  else if (box) viewer.select(box.key);
  else if (zoom) panel.zoom(zoom);
  return Boolean(level || box || zoom);
}
