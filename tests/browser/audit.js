// Runs in the page, for audit.py.

const LEAST_CONTRAST = 4.5;
// WCAG exempts disabled controls. The graph is a canvas that the user pans, and stepping dims it on purpose.
const EXEMPT = ".editor .lines, :disabled, [disabled], [aria-disabled=true], .dim, title, style, script, [data-testid=stIconMaterial], #js-plotly-tester";
const PANNED = "svg.graph";
const pixel = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });

const parentOf = (element) => element.parentElement ?? element.getRootNode().host;
const ancestors = (element) => (element ? [element, ...ancestors(parentOf(element))] : []);

function* texts(root) {
  for (const element of root.querySelectorAll("*")) {
    if (element.shadowRoot) yield* texts(element.shadowRoot);
    for (const node of element.childNodes) if (node.nodeType === Node.TEXT_NODE && node.data.trim()) yield node;
  }
}

// The luminance of colours painted over each other, each given as [colour, opacity].
function luminance(layers) {
  for (const [color, opacity] of [["white", 1], ...layers]) {
    Object.assign(pixel, { fillStyle: color, globalAlpha: opacity }).fillRect(0, 0, 1, 1);
  }
  const linear = (value) => (value <= 10 ? value / 3294.6 : ((value / 255 + 0.055) / 1.055) ** 2.4);
  const [red, green, blue] = [...pixel.getImageData(0, 0, 1, 1).data].map(linear);
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
}

function contrast(element, text) {
  const styles = ancestors(element).map((each) => getComputedStyle(each));
  const [x, y] = [text.left + text.width / 2, text.top + text.height / 2];
  const isBehind = (box) => box.height > 100 || (box.left <= x && x <= box.right && box.top <= y && y <= box.bottom);
  const backgrounds = ancestors(element).filter((each) => isBehind(each.getBoundingClientRect()));
  const behind = backgrounds.map((each) => [getComputedStyle(each).backgroundColor, 1]).reverse();
  const shape = element.closest(".node, .bar, .point, .annotation-text-g")?.querySelector(":scope > :is(rect, path):not(.pile)");
  if (shape && !element.matches(".bartext-outside")) behind.push([getComputedStyle(shape).fill, Number(getComputedStyle(shape).fillOpacity)]);
  const ink = element instanceof SVGElement ? styles[0].fill : styles[0].color;
  const opacity = styles.reduce((product, style) => product * style.opacity, 1);
  const [a, b] = [luminance(behind), luminance([...behind, [ink, opacity]])];
  return (Math.max(a, b) + 0.05) / (Math.min(a, b) + 0.05);
}

// Text is cut off if it passes the side of the page, a sheet or a box that cannot be scrolled, unless a tooltip holds all of it.
function isCutOff(node, { left, right }) {
  for (const element of ancestors(node.parentElement)) {
    const box = element.getBoundingClientRect();
    const { overflowX } = getComputedStyle(element);
    if (element.matches(PANNED) || element.title?.includes(node.data.trim())) return false;
    if (overflowX === "visible" || (left >= box.left - 1.5 && right <= box.right + 1.5)) continue;
    return overflowX === "hidden" || overflowX === "clip" || element.matches("[data-testid=stMain], .sheet");
  }
  return right > innerWidth + 1;
}

export function faults() {
  const sentences = new Set();
  for (const node of texts(document.body)) {
    const element = node.parentElement;
    const range = new Range();
    range.selectNode(node);
    const box = range.getBoundingClientRect();
    const hidden = ancestors(element).some((each) => each.matches(EXEMPT) || each.offsetWidth === 1);
    if (hidden || !box.width || box.right < 0 || !element.checkVisibility({ opacityProperty: true, visibilityProperty: true })) continue;
    const words = `"${node.data.trim().slice(0, 40)}"`;
    const ratio = contrast(element, box);
    if (ratio < LEAST_CONTRAST) sentences.add(`${words} has a contrast of ${ratio.toFixed(1)}`);
    if (isCutOff(node, box)) sentences.add(`${words} is cut off`);
  }
  return [...sentences];
}
