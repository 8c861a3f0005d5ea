// A text editor with line numbers, which marks the line of an error.

const PAUSE_MS = 250;
const editors = new WeakMap();

function create(root) {
  const area = root.querySelector("textarea");
  const editor = { area, lines: root.querySelector(".lines"), version: null, sent: null, timer: 0 };
  editor.flush = (apply = false) => {
    clearTimeout(editor.timer);
    if (area.value === editor.sent && !apply) return;
    editor.sent = area.value;
    editor.send({ text: area.value, apply, version: editor.version, number: performance.timeOrigin + performance.now() });
  };
  area.oninput = () => {
    number(editor);
    clearTimeout(editor.timer);
    editor.timer = setTimeout(editor.flush, PAUSE_MS);
  };
  area.onblur = () => editor.flush();
  area.onkeydown = (event) => {
    event.stopPropagation(); // Streamlit has shortcuts on plain letters
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) editor.flush(true);
  };
  return editor;
}

// Each line has an invisible twin behind the text area, which wraps as it does and carries its number.
function number({ area, lines, wrongLine }) {
  const rows = area.value.split("\n").map((text, index) => {
    const row = document.createElement("div");
    row.textContent = text || " ";
    row.dataset.number = index + 1;
    row.classList.toggle("wrong", wrongLine === index + 1);
    return row;
  });
  lines.replaceChildren(...rows);
}

export default function ({ data, parentElement, setStateValue }) {
  const root = parentElement.querySelector(".editor");
  if (!editors.has(root)) editors.set(root, create(root));
  const editor = editors.get(root);
  editor.send = (typed) => setStateValue("typed", typed);
  // The server's text replaces the typing only if something else changed it, such as Undo.
  if (editor.version !== data.version) {
    editor.version = data.version;
    editor.area.value = data.text;
    editor.sent = editor.area.value;
  }
  editor.wrongLine = data.wrong_line;
  editor.area.ariaLabel = data.label;
  root.style.height = `${data.height}px`;
  number(editor);
}
