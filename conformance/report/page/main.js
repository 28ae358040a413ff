
// Showing the view that the address names, and handing it the keys.

let page = null; // the open cell
let opener = null; // the link that led to it, which gets the focus back

function siblingLink(link, current) {
  const made = element("a", `badge ${link.dataset.status}`, link.dataset.pipeline);
  made.title = link.dataset.status;
  made.dataset.path = pathOf(link);
  if (link === current) made.ariaCurrent = "page";
  return made;
}

function showOverview(path, filters) {
  const wasOpen = page !== null;
  page?.close();
  page = null;
  byId("cell").hidden = true;
  byId("overview").hidden = false;
  byId("lost").hidden = !path;
  byId("lost").textContent = `This report has no cell ${path}. These are the ones that it has.`;
  setFilters(path ? {} : filters);
  if (wasOpen) (opener === causeStop.link ? opener : tableStop.link)?.focus();
  if (document.activeElement !== causeStop.link || !wasOpen) showMatches();
}

function showCell(link, view) {
  if (!page) opener = document.activeElement;
  page?.close();
  byId("overview").hidden = true;
  byId("cell").hidden = false;
  if (!link.classList.contains("faded")) tableStop.set(link);
  byId("case-name").textContent = link.dataset.case;
  const siblings = [...link.closest("tr").querySelectorAll("a")];
  byId("siblings").replaceChildren(...siblings.map((each) => siblingLink(each, link)));
  page = new CellPage(view, link.dataset);
}

async function route() {
  const address = (shownAddress = location.hash);
  const [path, fields] = readAddress();
  const link = links.find((each) => pathOf(each) === path);
  if (!link) return showOverview(path, fields);
  // A cell's address leaves the filters out. The history keeps them for the way back, over a reload.
  const back = history.state?.back ?? byId("back").getAttribute("href");
  byId("back").href = back;
  history.replaceState({ back }, "");
  if (page?.path !== path) {
    const view = await unpack(link.dataset.index);
    if (address !== location.hash) return; // the reader has moved on meanwhile
    showCell(link, view);
  }
  page.restore(fields);
  page.takeFocus();
}

addEventListener("hashchange", () => location.hash !== shownAddress && route());
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const action = page ? page.action(event) : overviewAction(event);
  if (!action) return;
  event.preventDefault();
  keyIsHeld = event.repeat;
  action();
});
addEventListener("keyup", () => {
  if (!keyIsHeld) return;
  keyIsHeld = false;
  page?.remember("replace");
});
addEventListener("scroll", updateHints, true);
addEventListener("resize", updateHints);
history.scrollRestoration = "manual"; // or a reload would scroll away from a filter's matches
route();
