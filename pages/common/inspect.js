// Hands the inspector's sheet to a viewer. It travels apart from the scene, so that a click resends only this.

export default function ({ data }) {
  const { key, selection, sheet } = data;
  const inspected = [selection, JSON.parse(sheet)];
  const link = ((window.glassrunLinks ??= {})[key] ??= {});
  link.inspected = inspected;
  if (link.viewer?.element.isConnected) link.viewer.inspect(...inspected);
}
