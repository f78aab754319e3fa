// The whole program at a glance: a bar for each task's time, ticks for findings, and dots for the results' size.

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
  replaceContent(byId("strip-plot"), svg("svg", box, timeBars(groups), hasResults && rangeDots(groups), ticks(groups)));

  const taskAt = ({ clientX }) => tasks[Math.floor((clientX / strip.clientWidth) * STRIP_SLOTS)] ?? tasks.at(-1);
  const caption = (text) => (byId("strip-caption").textContent = text);
  const legend = `▾ bars: time${hasResults ? " · dots: largest value, 1 to 65504 (log)" : ""}`;
  strip.addEventListener("click", (event) => choose(taskAt(event)));
  strip.addEventListener("mousemove", (event) => {
    const task = taskAt(event);
    caption(dotted([nameOf(task), task.action, task.layer, duration(task.time)]));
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

function rangeDots(groups) {
  const y = scale(0, Math.log(FP16_MAX), STRIP_HEIGHT - 4, 4);
  const dots = groups.map((group, at) => {
    const magnitude = greatest(group.map((task) => task.magnitude));
    return magnitude > 1 ? `M${at + 0.5} ${y(Math.log(magnitude))}h0.001` : "";
  });
  return svg("path.range", { d: dots.join("") });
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
  byId(id).style.left = percent(first / STRIP_SLOTS);
  byId(id).style.width = percent((last + 1 - first) / STRIP_SLOTS);
}
