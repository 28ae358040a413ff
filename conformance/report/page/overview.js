
// The overview's filters and keys, and moving between it and a cell by the address's fragment.

const links = [...document.querySelectorAll("#cases a")];
const statusButtons = [...document.querySelectorAll("#filters button")];
let page = null; // the open cell
let tabStop = null; // the table is one stop for Tab; the arrows move inside it

function setTabStop(link) {
  if (tabStop) tabStop.tabIndex = -1;
  tabStop = link;
  if (link) link.tabIndex = 0;
}

function filter() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const statuses = statusButtons.filter((b) => b.ariaPressed === "true").map((b) => b.value);
  const [pipeline, topic] = [byId("pipeline").value, byId("topic").value];
  const matching = links.filter(({ dataset: cell }) =>
    words.every((word) => cell.case.toLowerCase().includes(word)) &&
    (!statuses.length || statuses.includes(cell.status)) &&
    (!pipeline || cell.pipeline === pipeline) &&
    (!topic || cell.topics.split(" ").includes(topic)));
  const kept = new Set(matching);
  const rows = new Set(matching.map((link) => link.closest("tr")));
  for (const link of links) {
    link.classList.toggle("faded", !kept.has(link));
    link.closest("tr").hidden = !rows.has(link.closest("tr"));
  }
  byId("matching").textContent = `${matching.length} of ${links.length} cells`;
  setTabStop(matching[0]);
}

function moveInTable(link, across, down) {
  const rows = [...byId("cases").tBodies[0].rows].filter((row) => !row.hidden);
  const inRow = (row) => [...row.querySelectorAll("a:not(.faded)")];
  const column = (each) => each.parentElement.cellIndex;
  const row = rows[rows.indexOf(link.closest("tr")) + down];
  if (!row) return;
  const distance = (each) => Math.abs(column(each) - column(link));
  const nearest = inRow(row).sort((a, b) => distance(a) - distance(b))[0];
  (down ? nearest : inRow(row)[inRow(row).indexOf(link) + across])?.focus();
}

function overviewAction({ key, target }) {
  if (target === byId("search")) {
    return ["Enter", "ArrowDown"].includes(key) && (() => tabStop?.focus());
  }
  const inTable = target === tabStop && {
    ArrowLeft: () => moveInTable(target, -1, 0),
    ArrowRight: () => moveInTable(target, 1, 0),
    ArrowUp: () => moveInTable(target, 0, -1),
    ArrowDown: () => moveInTable(target, 0, 1),
  };
  return { "/": () => byId("search").select(), ...inTable }[key];
}

function siblingLink(link, current) {
  const made = element("a", `badge ${link.dataset.status}`, link.dataset.pipeline);
  Object.assign(made, { href: link.hash, title: link.dataset.status });
  if (link === current) made.ariaCurrent = "page";
  return made;
}

async function route() {
  const link = links.find((each) => each.hash === location.hash);
  const view = link && (await unpack(link.dataset.index));
  if (link && link.hash !== location.hash) return; // the reader has moved on meanwhile
  const wasOpen = page !== null;
  page?.close();
  page = null;
  byId("overview").hidden = Boolean(link);
  byId("cell").hidden = !link;
  if (!link) return wasOpen && tabStop?.focus();
  if (!link.classList.contains("faded")) setTabStop(link);
  byId("case-name").textContent = link.dataset.case;
  const siblings = [...link.closest("tr").querySelectorAll("a")];
  byId("siblings").replaceChildren(...siblings.map((each) => siblingLink(each, link)));
  page = new CellPage(view, view.panes[0]?.title === "source");
}

for (const link of links) {
  const names = [...link.dataset.case.split("/"), link.dataset.pipeline];
  link.href = `#${names.map(encodeURIComponent).join("/")}`;
  link.tabIndex = -1;
  link.addEventListener("focus", () => setTabStop(link));
}
for (const link of document.querySelectorAll("#problems a")) {
  link.href = byId(`link-${link.dataset.opens}`).hash;
}
for (const button of statusButtons) {
  button.addEventListener("click", () => {
    button.ariaPressed = button.ariaPressed !== "true";
    filter();
  });
}
for (const button of document.querySelectorAll("#defects button")) {
  button.addEventListener("click", () => {
    byId("topic").value = button.textContent;
    filter();
    byId("topic").focus();
  });
}
byId("filters").addEventListener("input", filter);
addEventListener("hashchange", route);
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const action = page ? page.action(event) : overviewAction(event);
  if (!action) return;
  event.preventDefault();
  action();
});
filter();
route();
