
// The view in the address: `#CASE/PIPELINE?pane=…&row=…` for a cell, `#?status=…` for the filters.

const REPORT_TITLE = document.title;
let shownAddress = null;
let keyIsHeld = false; // browsers limit how often a page may change its address

const escaped = (text) => encodeURIComponent(text).replace(/%2F|%3A|%2C/g, decodeURIComponent);

function addressOf(path, fields = {}) {
  const given = Object.entries(fields).filter(([, value]) => value);
  const query = given.map(([name, value]) => `${name}=${escaped(value)}`).join("&");
  return `#${escaped(path)}${query && "?"}${query}`;
}

function readAddress() {
  const [path, ...query] = location.hash.slice(1).split("?");
  // Unlike decodeURIComponent, this does not throw on an address that was cut short.
  const decoded = new URLSearchParams(`path=${path.replace(/[+&]/g, encodeURIComponent)}`);
  return [decoded.get("path"), Object.fromEntries(new URLSearchParams(query.join("?")))];
}

// `how` is "push" for a step that Back undoes, and "replace" for one too small for that.
function remember(address, titles, how) {
  document.title = [...titles.filter(Boolean), REPORT_TITLE].join(" · ");
  if (keyIsHeld || !how) return;
  if (address !== (location.hash || "#")) history[`${how}State`](history.state, "", address);
  shownAddress = location.hash;
}
