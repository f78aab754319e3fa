// What is chosen and searched for, as the address, the keys and the pointer decide.

const ADDRESS_DELAY = 150; // ms; browsers refuse changes of the address as fast as a key repeats

const searchBox = byId("search");
const list = new TaskList(go, (inSight) => markOnStrip("strip-window", inSight));
let pendingAddress;

function show(row) {
  if (row && !list.places.has(row)) find("");
  list.select(row);
  markOnStrip("strip-chosen", [row]);
  const hadFocus = byId("detail").contains(document.activeElement);
  replaceDetail(row ? rowDetail(row) : overview());
  if (hadFocus) list.element.focus();
  document.title = dotted([row && nameOf(row), program.name]);
}

function find(query) {
  searchBox.value = query;
  const found = search(query);
  byId("matches").textContent = query.trim() ? `${grouped(found.length)} of ${grouped(rows.length)}` : "";
  list.show(found);
}

function address() {
  const query = searchBox.value && `find=${encodeURIComponent(searchBox.value)}`;
  return `#${[list.chosen ? addressOf(list.chosen) : "overview", query].filter(Boolean).join("&")}`;
}

function updateAddressSoon() {
  clearTimeout(pendingAddress);
  pendingAddress = setTimeout(() => history.replaceState(null, "", address()), ADDRESS_DELAY);
}

/** Before a jump, so that Back returns to where it started. */
function settleAddress() {
  clearTimeout(pendingAddress);
  history.replaceState(null, "", address());
}

/** A jump, which Back undoes. */
function go(row) {
  if (row === list.chosen) return;
  settleAddress();
  show(row);
  byId("detail").scrollTop = 0;
  history.pushState(null, "", address());
}

/** A step through the list, which leaves no trace in the history. */
function step(count) {
  const row = list.neighbour(count);
  if (row) show(row);
  updateAddressSoon();
}

function searchFor(query) {
  find(query);
  updateAddressSoon();
}

function readAddress() {
  clearTimeout(pendingAddress);
  const parameters = new URLSearchParams(location.hash.slice(1));
  const named = (name, among) => among[parseInt(parameters.get(name), 10)];
  const onlyTask = !location.hash && tasks.length === 1 && tasks[0];
  const query = parameters.get("find") ?? "";
  if (query !== searchBox.value) find(query);
  show(named("task", tasks) || named("row", rows) || onlyTask || null);
}

function followWidest(side, end) {
  const widest = list.chosen?.[side].toSorted((a, b) => b.size - a.size)[0];
  if (widest) go(widest[end]);
}

function toggleTheme() {
  const { style } = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
}

/** One step back: out of the details, out of the search, or to the overview. */
function back() {
  const focused = document.activeElement;
  list.element.focus();
  if (byId("detail").contains(focused)) return;
  if (searchBox.value) searchFor("");
  else if (focused !== searchBox) go(null);
}

function enterMatches() {
  step(-Infinity);
  list.element.focus();
}

const LETTER_KEYS = {
  "/": () => searchBox.select(),
  "?": () => go(null),
  j: () => step(1),
  k: () => step(-1),
  h: () => followWidest("reads", "writer"),
  l: () => followWidest("readBy", "reader"),
  f: () => byId("fields")?.scrollIntoView(),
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
  const isAtList = target === list.element || target === document.body;
  return LETTER_KEYS[key] ?? (isAtList ? LIST_KEYS[key] : undefined);
}

document.addEventListener("keydown", (event) => {
  const action = actionFor(event);
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
});
searchBox.addEventListener("input", () => searchFor(searchBox.value));
byId("theme").addEventListener("click", toggleTheme);
byId("detail").addEventListener("click", (event) => event.target.closest("a") && settleAddress());
window.addEventListener("hashchange", () => {
  readAddress();
  byId("detail").scrollTop = 0;
});

drawFrame(searchFor, () => go(null));
drawStrip(go);
find("");
readAddress();
list.element.focus();
