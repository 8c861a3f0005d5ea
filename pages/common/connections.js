// What mount.js and inspect.js share. It lasts as long as the browser tab, across Streamlit's reruns and pages.

// Each component has its own copy of this module, so the state hangs on the window.
window.glassrun ??= { viewStates: new Map(), connections: new Map() };

export const viewStates = window.glassrun.viewStates;

const connections = window.glassrun.connections;

// The state of the viewer with this key. Streamlit may run either of its two components first.
export function connection(key) {
  if (!connections.has(key)) connections.set(key, { viewer: null, scene: null, inspected: null, events: [], newest: {} });
  return connections.get(key);
}

// Whether a component has had newer data. Updates that wait for its module to load are made in no fixed order.
export function isOutdated(link, component, { session, version }) {
  const name = `${component} ${session}`;
  link.newest[name] = Math.max(version, link.newest[name] ?? 0);
  return version < link.newest[name];
}
