// The Copy link button. It also keeps the visitor's cookie, and keeps changes out of the browser's history.

const YEAR_S = 365 * 24 * 60 * 60;

// Streamlit adds a history entry for each new query. Only a new page should get one, so that Back goes to a page.
history.pushState = (state, title, url) => {
  const samePage = new URL(url, location.href).pathname === location.pathname;
  History.prototype[samePage ? "replaceState" : "pushState"].call(history, state, title, url);
};

// navigator.clipboard exists only on https and localhost, and a classroom's server is neither.
function copy(text) {
  const fill = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill, { once: true });
  return document.execCommand("copy");
}

export default function ({ data, parentElement }) {
  document.cookie = `${data.cookie}=${data.visitor}; path=/; max-age=${YEAR_S}; samesite=lax`;
  const button = parentElement.querySelector("button");
  const field = parentElement.querySelector("input");
  parentElement.querySelector("p").textContent = data.shares;
  field.hidden = true;
  button.title = data.hint;
  window.glassrunLink = data.setup; // a viewer changes the view without drawing this button again, and then sets it too
  button.onclick = () => {
    const link = new URL(location.href); // it has the page and the selection
    link.searchParams.set("setup", window.glassrunLink);
    for (const name of ["tab", "model"]) link.searchParams.delete(name);
    if (copy(link.href)) {
      button.textContent = "Copied";
      setTimeout(() => (button.textContent = "Copy link"), 1500);
    } else {
      // The browser allows no copying at all, so the person does it.
      Object.assign(field, { hidden: false, value: link.href }).select();
    }
  };
}
