// The viewer as a Streamlit component. It follows the viewer's own script.

export default function ({ data, parentElement, setTriggerValue }) {
  const [key, height, scene] = JSON.parse(data.json);
  const link = ((window.glassrunLinks ??= {})[key] ??= {});
  if (!link.viewer || !parentElement.contains(link.viewer.element)) {
    link.viewer = new Viewer(parentElement, (event) => link.send(event));
  }
  link.send = (event) => setTriggerValue("event", event);
  link.viewer.element.style.setProperty("--viewer-height", height);
  link.viewer.show(scene);
  if (link.inspected) link.viewer.inspect(...link.inspected);
}
