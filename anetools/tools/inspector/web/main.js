// What is chosen and searched for, as the address, the keys and the pointer decide.

const ADDRESS_DELAY = 150; // ms; browsers refuse changes of the address as fast as a key repeats
const THEME_KEY = "anetools-theme";

const searchBox = byId("search");
const list = new TaskList(go, sortBy, (inSight) => markOnStrip("strip-window", inSight));
let pendingAddress;
let isTyping = false; // whether the search in the box already has its entry in the history

function show(row) {
  if (row && !list.places.has(row)) find("");
  list.select(row);
  markOnStrip("strip-chosen", [row]);
  const hadFocus = byId("detail").contains(document.activeElement);
  replaceDetail(row ? rowDetail(row, searchBox.value) : overview());
  if (hadFocus) list.element.focus();
  document.title = dotted([row && nameOf(row), program.name]);
}

function find(query, order = list.order) {
  searchBox.value = query;
  const found = search(query);
  byId("matches").textContent = query.trim() ? `${grouped(found.length)} of ${grouped(rows.length)}` : "";
  list.show(found, order);
}

function address(row = list.chosen ? addressOf(list.chosen) : "overview", query = searchBox.value) {
  const parts = [row, query && `find=${encodeURIComponent(query)}`, ORDERS[list.order] && `sort=${list.order}`];
  return `#${parts.filter(Boolean).join("&")}`;
}

function updateAddressSoon() {
  clearTimeout(pendingAddress);
  pendingAddress = setTimeout(updateAddress, ADDRESS_DELAY);
}

function updateAddress() {
  clearTimeout(pendingAddress);
  history.replaceState(null, "", address());
}

/** A change that Back undoes. It leaves the keys with the list. */
function jump(change) {
  updateAddress();
  change();
  isTyping = false;
  list.element.focus();
  if (address() !== location.hash) history.pushState(null, "", address());
}

/** From the top of the pane, or from the field that the search found. */
function openRow(row) {
  show(row);
  byId("detail").scrollTop = 0;
  foundField()?.scrollIntoView({ block: "center" });
}

const foundField = () => byId("detail").querySelector("tr.found");

function go(row) {
  jump(() => openRow(row));
}

function sortBy(order) {
  jump(() => find(searchBox.value, order));
}

function goToMatches(query) {
  jump(() => {
    find(query);
    openRow(list.shown[0] ?? null);
  });
}

/** A step through the list, which leaves no trace in the history. */
function step(count) {
  const row = list.neighbour(count);
  if (row) show(row);
  isTyping = false;
  updateAddressSoon();
}

/** A search gets one entry in the history, with its first letter. */
function typeSearch() {
  if (!isTyping) history.pushState(null, "", address());
  isTyping = true;
  find(searchBox.value);
  updateAddressSoon();
}

function enterMatches() {
  if (!isTyping) return go(list.shown[0] ?? list.chosen);
  isTyping = false;
  openRow(list.shown[0] ?? list.chosen);
  updateAddress();
  list.element.focus();
}

function readAddress() {
  clearTimeout(pendingAddress);
  isTyping = false;
  const parameters = new URLSearchParams(location.hash.slice(1));
  const named = (name, among) => among[parseInt(parameters.get(name), 10)];
  const onlyTask = !location.hash && tasks.length === 1 && tasks[0];
  const query = parameters.get("find") ?? "";
  const order = Object.keys(ORDERS).find((each) => each === parameters.get("sort")) ?? "task";
  if (!list.shown || query !== searchBox.value || order !== list.order) find(query, order);
  openRow(named("task", tasks) || named("row", rows) || onlyTask || null);
  if (query !== searchBox.value) updateAddress(); // the search did not have the row
}

/** A link in the pane keeps the order of the list, and the search where that has the row. */
function followLink(event) {
  const link = event.target.closest("a");
  if (!link) return;
  const [target, query] = link.hash.slice(1).split("&find=");
  link.hash = address(target, query ? decodeURIComponent(query) : searchBox.value);
  updateAddress();
  list.element.focus();
}

function followWidest(side, end) {
  const widest = list.chosen?.[side].toSorted((a, b) => b.size - a.size)[0];
  if (widest) go(widest[end]);
}

function toggleTheme() {
  const { style } = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
  withStorage((storage) => storage.setItem(THEME_KEY, style.colorScheme));
}

function withStorage(use) {
  try {
    use(localStorage);
  } catch {
    // A sandboxed preview has none, and the page must still open.
  }
}

/** One step back: out of the details, out of the search, or to the overview. */
function back() {
  const focused = document.activeElement;
  list.element.focus();
  if (byId("detail").contains(focused)) return;
  if (searchBox.value) jump(() => find(""));
  else if (focused !== searchBox) go(null);
}

const LETTER_KEYS = {
  "/": () => searchBox.select(),
  "?": () => go(null),
  j: () => step(1),
  k: () => step(-1),
  h: () => followWidest("reads", "writer"),
  l: () => followWidest("readBy", "reader"),
  f: () => (foundField() ?? byId("fields"))?.scrollIntoView(),
  d: toggleDefaults,
  t: toggleTheme,
  Escape: back,
};
// In the details these keys keep their usual meaning.
const LIST_KEYS = {
  ArrowDown: LETTER_KEYS.j,
  ArrowUp: LETTER_KEYS.k,
  ArrowLeft: LETTER_KEYS.h,
  ArrowRight: LETTER_KEYS.l,
  PageDown: () => step(list.rowsInSight - 1),
  PageUp: () => step(1 - list.rowsInSight),
  Home: () => step(-Infinity),
  End: () => step(Infinity),
  Enter: () => byId("detail").focus(),
};
const SEARCH_KEYS = { Enter: enterMatches, ArrowDown: enterMatches, Escape: back };

function actionFor({ key, target }) {
  if (target === searchBox) return SEARCH_KEYS[key];
  const hasOwnUse = byId("detail").contains(target) || (key === "Enter" && target.matches("button"));
  return LETTER_KEYS[key] ?? (hasOwnUse ? undefined : LIST_KEYS[key]);
}

document.addEventListener("keydown", (event) => {
  const action = actionFor(event);
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
});
searchBox.addEventListener("focus", updateAddress);
searchBox.addEventListener("input", typeSearch);
byId("theme").addEventListener("click", toggleTheme);
byId("detail").addEventListener("click", followLink);
// Back changes the address before `hashchange` comes, and a pending update would overwrite it in between.
window.addEventListener("popstate", () => clearTimeout(pendingAddress));
window.addEventListener("hashchange", readAddress);

withStorage((storage) => (document.documentElement.style.colorScheme = storage.getItem(THEME_KEY) ?? ""));
drawFrame(goToMatches, () => go(null));
drawStrip(go);
readAddress();
list.element.focus();
