// What mount.js and part.js share. It lasts as long as the browser tab, across Streamlit's reruns and pages.

// Each component has its own copy of this module, so the state hangs on the window.
window.glassrun ??= { viewStates: new Map(), connections: new Map() };

export const viewStates = window.glassrun.viewStates;

const connections = window.glassrun.connections;

// The state of the viewer with this key. Streamlit may run its components in any order.
export function connection(key) {
  if (!connections.has(key)) connections.set(key, { viewer: null, parts: {}, shown: {}, events: [], newest: {} });
  return connections.get(key);
}

// Takes a component's data, unless it has had newer: updates that wait for a module to load come in no fixed order.
export function receive(link, data) {
  const name = `${data.part} ${data.session}`;
  if (data.version < (link.newest[name] ?? 0)) return false;
  link.newest[name] = data.version;
  link.parts[data.part] = data;
  return true;
}

// Shows what has changed, once the parts that have come belong together.
export function showParts({ viewer, parts: { viewer: main, drawings, inspector }, shown }) {
  if (!viewer?.element.isConnected || !drawings || drawings.stamp !== main.stamp) return;
  if (main.scene !== shown.scene || drawings.drawings !== shown.drawings) {
    if (main.scene !== shown.scene && inspector?.stamp !== main.stamp) return;
    viewer.states.kept = inspector.states;
    viewer.show(main.scene === shown.scene ? viewer.scene : JSON.parse(main.scene), JSON.parse(drawings.drawings));
    Object.assign(shown, { scene: main.scene, drawings: drawings.drawings });
  }
  if (inspector.stamp !== main.stamp || inspector === shown.inspector) return;
  const isSame = ["selection", "sheet", "stamp"].every((field) => inspector[field] === shown.inspector?.[field]);
  shown.inspector = inspector;
  window.glassrunLink = inspector.link ?? window.glassrunLink;
  if (!isSame) viewer.inspect(inspector.selection, JSON.parse(inspector.sheet));
}
