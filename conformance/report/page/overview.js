
// The first page: the list of causes, and the table of cells with its filters.

const links = [...document.querySelectorAll("#cases a")];
const causeLinks = [...document.querySelectorAll("#all-causes a")]; // an example's, then its cells'
const statusButtons = [...document.querySelectorAll("#filters button[value]")];
const [tableStop, causeStop] = [new TabStop(links), new TabStop(causeLinks)];

const pathOf = (link) => `${link.dataset.case}/${link.dataset.pipeline}`;

// A cell opens at its first finding, unless the table is filtered by a later one's cause or check.
function findingOf({ dataset: cell }, topic) {
  const number = Number(cell.findings.split(" ")[cell.topics.split("\n").indexOf(topic)]);
  return number > 1 ? number : null;
}

function readFilters() {
  const pressed = statusButtons.filter((each) => each.ariaPressed === "true");
  const status = pressed.map((each) => each.value).join();
  const [search, pipeline, topic] = ["search", "pipeline", "topic"].map((id) => byId(id).value);
  return { search, status, pipeline, topic };
}

function setFilters({ search = "", status = "", pipeline = "", topic = "" }, how) {
  byId("search").value = search;
  for (const [id, value] of Object.entries({ pipeline, topic })) {
    byId(id).value = [...byId(id).options].some((each) => each.value === value) ? value : "";
  }
  for (const each of statusButtons) each.ariaPressed = status.split(",").includes(each.value);
  filter(how);
}

function filter(how) {
  const filters = readFilters();
  const { search, status, pipeline, topic } = filters;
  const words = search.toLowerCase().split(/\s+/);
  const matching = links.filter(({ dataset: cell }) =>
    words.every((word) => cell.case.toLowerCase().includes(word)) &&
    (!status || status.split(",").includes(cell.status)) &&
    (!pipeline || cell.pipeline === pipeline) &&
    (!topic || cell.topics.split("\n").includes(topic)));
  const kept = new Set(matching);
  const rows = new Set(matching.map((link) => link.closest("tr")));
  for (const link of links) {
    link.classList.toggle("faded", !kept.has(link));
    link.href = addressOf(pathOf(link), { finding: findingOf(link, topic) });
    link.closest("tr").hidden = !rows.has(link.closest("tr"));
  }
  const columns = new Set([0, ...matching.map((link) => link.parentElement.cellIndex)]);
  for (const cell of byId("cases").querySelectorAll("th, td")) cell.hidden = !columns.has(cell.cellIndex);
  byId("matching").textContent = `${matching.length} of ${links.length} cells`;
  if (!kept.has(tableStop.link)) tableStop.set(matching[0]);
  const chosen = Object.values(filters).filter(Boolean).join(", ");
  byId("clear").hidden = !chosen;
  byId("back").href = addressOf("", filters);
  remember(addressOf("", filters), [chosen], how);
  updateHints();
  if (!how) return;
  byId("table").scrollTo(0, 0);
  showMatches();
}

// The table is below the causes, which may fill the screen.
function showMatches() {
  if (byId("clear").hidden || byId("table").getBoundingClientRect().bottom <= innerHeight) return;
  byId("filters").scrollIntoView();
}

function clearFilters() {
  if (document.activeElement === byId("clear")) byId("search").focus(); // the button goes away
  setFilters({}, "push");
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

function moveInCauses(link, across, down) {
  causeLinks[causeLinks.indexOf(link) + across + 2 * down]?.focus();
}

function overviewAction({ key, target }) {
  if (target === byId("search")) {
    // Left to the browser, Esc would empty the field.
    return ["Enter", "ArrowDown", "Escape"].includes(key) && (() => tableStop.link?.focus());
  }
  const move = target === tableStop.link ? moveInTable : target === causeStop.link && moveInCauses;
  const arrows = move && {
    ArrowLeft: () => move(target, -1, 0),
    ArrowRight: () => move(target, 1, 0),
    ArrowUp: () => move(target, 0, -1),
    ArrowDown: () => move(target, 0, 1),
  };
  return { "/": () => byId("search").select(), ...arrows }[key];
}

for (const link of links) link.href = addressOf(pathOf(link));
for (const link of causeLinks) {
  const { opens, finding, topic } = link.dataset;
  link.href = opens ? addressOf(pathOf(byId(`link-${opens}`)), { finding }) : addressOf("", { topic });
  if (topic) link.addEventListener("click", showMatches); // its filter may be set already
}
for (const each of statusButtons) {
  each.addEventListener("click", () => {
    each.ariaPressed = each.ariaPressed !== "true";
    filter("push");
  });
}
byId("clear").addEventListener("click", clearFilters);
byId("filters").addEventListener("input", ({ target }) => {
  const typesOn = target === byId("search") && readAddress()[1].search && target.value;
  filter(typesOn ? "replace" : "push");
});
