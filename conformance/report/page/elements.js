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

// Above each box that scrolls, say how many of its items are out of sight, and on which side.
function updateHints() {
  for (const hint of document.querySelectorAll("main:not([hidden]) .hint")) {
    const [box, { items, noun }] = [hint.nextElementSibling, hint.dataset];
    const { top, right, bottom, left } = box.getBoundingClientRect();
    const covered = box.scrollLeft && (parseFloat(getComputedStyle(box).scrollPaddingLeft) || 0);
    const rects = [...box.querySelectorAll(items)].flatMap((item) => [...item.getClientRects()]);
    const sides = {
      "↑": (rect) => rect.top < top - 4,
      "←": (rect) => rect.left < left + covered - 4,
      "↓": (rect) => rect.bottom > bottom + 4,
      "→": (rect) => rect.right > right + 4,
    };
    const counts = Object.entries(sides).map(([arrow, isOut]) => [arrow, rects.filter(isOut).length]);
    const say = ([arrow, count]) => `${arrow} ${count} more ${noun}${count > 1 ? "s" : ""}`;
    hint.textContent = counts.filter(([, count]) => count).map(say).join(", ");
  }
}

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
