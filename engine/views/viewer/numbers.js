// Arithmetic on numbers, points ([x, y]) and rectangles ({x, y, width, height}), and the formatting of quantities.

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
// Math.max(...values) overflows the call stack on a large model.
export const largest = (values, least = 0) => values.reduce((most, value) => Math.max(most, value), least);
export const smallest = (values) => values.reduce((least, value) => Math.min(least, value), Infinity);

export function boundsOf(points) {
  const [xs, ys] = [points.map(([x]) => x), points.map(([, y]) => y)];
  const [x, y] = [smallest(xs), smallest(ys)];
  return { x, y, width: largest(xs, -Infinity) - x, height: largest(ys, -Infinity) - y };
}

export const centre = ({ x, y, width, height }) => [x + width / 2, y + height / 2];
export const overlaps = (a, b) => b.x <= a.x + a.width && a.x <= b.x + b.width && b.y <= a.y + a.height && a.y <= b.y + b.height;
export const contains = (a, b) => b.x >= a.x && b.y >= a.y && b.x + b.width <= a.x + a.width && b.y + b.height <= a.y + a.height;

function withUnit(value, units) {
  const [unit, factor] = Object.entries(units).findLast(([, factor]) => value >= factor || factor === 1);
  const amount = value / factor;
  return `${Number(amount.toPrecision(amount >= 1000 ? 4 : 3))} ${unit}`;
}

export const duration = (us) => withUnit(us, { µs: 1, ms: 1e3, s: 1e6 });
export const size = (bytes) => withUnit(bytes, { B: 1, KiB: 2 ** 10, MiB: 2 ** 20, GiB: 2 ** 30 });
