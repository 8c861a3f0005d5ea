// The viewer as a Streamlit component. It follows the viewer's own script.

const EVENTS_RESENT = 8;

export default function ({ data, parentElement, setStateValue }) {
  const { key, height, scene } = data;
  const link = ((window.glassrunLinks ??= {})[key] ??= {});
  if (!link.viewer || !parentElement.contains(link.viewer.element)) {
    link.viewer = new Viewer(parentElement, (event) => link.send(event));
    link.scene = null;
  }
  // Streamlit may merge two quick messages into one, so each carries the last few events, numbered.
  link.send = (event) => {
    const number = Math.max(Date.now(), (link.sent?.at(-1)[0] ?? 0) + 1);
    link.sent = [...(link.sent ?? []).slice(-EVENTS_RESENT), [number, event]];
    setStateValue("events", link.sent);
  };
  link.viewer.element.style.setProperty("--viewer-height", height);
  if (scene === link.scene) return;
  link.scene = scene;
  link.viewer.show(JSON.parse(scene));
  if (link.inspected) link.viewer.inspect(...link.inspected);
}
