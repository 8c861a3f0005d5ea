// Hands the inspector's sheet to a viewer. It travels apart from the scene, so that a click resends only this.

export default function ({ data }) {
  const [key, ...inspected] = JSON.parse(data.json);
  const link = ((window.glassrunLinks ??= {})[key] ??= {});
  link.inspected = inspected;
  if (link.viewer?.element.isConnected) link.viewer.inspect(...inspected);
}
