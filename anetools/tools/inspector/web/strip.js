// The whole program at a glance: a bar for each task's time, ticks for findings, and a line for the results' size.

const STRIP_HEIGHT = 100;
const FEWEST_BARS = 8;
const MOST_BARS = 1000; // beyond this, a bar shows the slowest of several tasks
const STRIP_SLOTS = Math.max(tasks.length, 1);

function drawStrip(choose) {
  const strip = byId("strip");
  strip.hidden = tasks.length < FEWEST_BARS;
  if (strip.hidden) return;
  const step = Math.ceil(STRIP_SLOTS / MOST_BARS);
  const groups = [];
  for (let first = 0; first < tasks.length; first += step) groups.push(tasks.slice(first, first + step));
  const box = { viewBox: `0 0 ${STRIP_SLOTS / step} ${STRIP_HEIGHT}`, preserveAspectRatio: "none" };
  replaceContent(byId("strip-plot"), svg("svg", box, timeBars(groups), hasResults && rangeLine(groups), ticks(groups)));

  const taskAt = (event) => tasks[clamp(Math.floor((event.clientX / strip.clientWidth) * STRIP_SLOTS), 0, tasks.length - 1)];
  const caption = (text) => (byId("strip-caption").textContent = text);
  const legend = `▾ each task's time${hasResults ? ", and a line for its largest value (log scale, 1 to 65504)" : ""}`;
  strip.addEventListener("click", (event) => choose(taskAt(event)));
  strip.addEventListener("mousemove", (event) => {
    const task = taskAt(event);
    caption([nameOf(task), task.action, task.layer, duration(task.time)].filter(Boolean).join(" · "));
  });
  strip.addEventListener("mouseleave", () => caption(legend));
  caption(legend);
}

function timeBars(groups) {
  const slowest = groups.map((group) => group.toSorted(ORDERS.time)[0]);
  const width = groups.length > 300 ? 1 : 0.84;
  const bases = slowest.map(() => STRIP_HEIGHT);
  return CAUSES.map((cause) => {
    const bars = slowest.map((task, at) => {
      const height = (0.86 * STRIP_HEIGHT * (task.times?.[cause] ?? 0)) / (longestTime || 1);
      bases[at] -= height;
      return `M${at + (1 - width) / 2} ${bases[at]}h${width}v${height}h${-width}z`;
    });
    return svg(`path.${cause}-time`, { d: bars.join("") });
  });
}

function rangeLine(groups) {
  const points = groups.map((group, at) => {
    const magnitude = greatest(group.map((task) => task.magnitude));
    return `${at + 0.5},${STRIP_HEIGHT * (0.98 - (0.96 * Math.log(Math.max(magnitude, 1))) / Math.log(FP16_MAX))}`;
  });
  return svg("polyline", { points: points.join(" ") });
}

function ticks(groups) {
  return ["warning", "overflow", "error"].map((mark) => {
    const tick = (group, at) => (group.some((task) => task.marks.includes(mark)) ? `M${at} 0h1v8h-1z` : "");
    return svg(`path.tick.${mark}`, { d: groups.map(tick).join("") });
  });
}

/** Lay an element over the tasks among these rows. */
function markOnStrip(id, marked) {
  const numbers = marked.filter((row) => row?.kind === "task").map((row) => row.task);
  const [first, last] = [Math.min(...numbers), Math.max(...numbers)];
  byId(id).hidden = !numbers.length;
  Object.assign(byId(id).style, { left: percent(first / STRIP_SLOTS), width: percent((last + 1 - first) / STRIP_SLOTS) });
}
