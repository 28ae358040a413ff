// What every part of the page is built with.

const byId = (id) => document.getElementById(id);

// Strings become text nodes, so nothing in a report is ever read as markup.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function button(text, onClick, className = "") {
  const made = element("button", className, text);
  made.addEventListener("click", onClick);
  return made;
}

const joined = (parts, separator) => parts.flatMap((part) => [separator, part]).slice(1);

// Many links that are one stop for Tab. The arrow keys move among them.
class TabStop {
  constructor(links) {
    for (const link of links) {
      link.tabIndex = -1;
      link.addEventListener("focus", () => this.set(link));
    }
    this.set(links[0]);
  }

  set(link) {
    if (this.link) this.link.tabIndex = -1;
    this.link = link;
    if (link) link.tabIndex = 0;
  }
}
