const drawn = JSON.parse(document.getElementById("drawn").textContent);
const waiting = new Set(document.querySelectorAll("[data-drawn]")), redraws = new Map();
const prices = document.querySelector(".prices"), dark = matchMedia("(prefers-color-scheme: dark)");
let charted = () => null, printing = false, width = innerWidth;

function drawFirst(place) {
  if (!waiting.delete(place)) return;
  const at = Number(place.dataset.drawn), content = drawn[at];
  if (place === prices) {
    const made = priceChart(place, content, columnsOf(drawn[at + 1])); // the list of trades comes next
    charted = made.charted;
    redraws.set(place, made.draw);
  } else if (content.columns) {
    const listsTrades = prices && at === Number(prices.dataset.drawn) + 1;
    if (listsTrades) drawFirst(prices);
    redraws.set(place, listing(place, content, listsTrades ? charted : () => null));
    fitTables(place);
  } else {
    redraws.set(place, chart(place, () => content));
  }
}

// One at a time and the nearest to the view first, so that the page answers while the rest are drawn.
function drawNearest() {
  const distance = (place) => Math.abs(place.getBoundingClientRect().top - innerHeight / 3);
  const [nearest] = [...waiting].sort((a, b) => distance(a) - distance(b));
  if (!nearest) return;
  setTimeout(drawNearest);
  drawFirst(nearest);
}

// A table that is too wide is shrunk to fit: on paper always, and on a screen while it can still be read.
function fitTables(within) {
  const tables = [...within.querySelectorAll(".scroll table")];
  for (const table of tables) table.style.zoom = "";
  const scales = tables.map((table) => table.parentElement.clientWidth / table.offsetWidth);
  tables.forEach((table, at) => {
    if (scales[at] < 1 && (printing || scales[at] > 0.85)) table.style.zoom = 0.97 * scales[at];
  });
}

function redrawCharts() {
  for (const [place, draw] of redraws) if (place.matches(".plot")) draw();
}

// A browser lays a page out for paper only after its scripts have had their turn. So the print styles are put
// on beforehand, and all is drawn to fit them.
function setPrinting(state) {
  if (state === printing) return;
  printing = state;
  document.getElementById("print-styles").media = printing ? "all" : "print";
  if (printing) [...waiting].forEach(drawFirst);
  for (const draw of redraws.values()) draw(printing);
  fitTables(document);
}

document.getElementById("theme").onclick = () => {
  const root = document.documentElement, isDark = root.dataset.theme ? root.dataset.theme === "dark" : dark.matches;
  root.dataset.theme = isDark ? "light" : "dark";
  redrawCharts();
};
dark.onchange = redrawCharts;
onresize = () => {
  if (!printing && width !== innerWidth) requestAnimationFrame(() => (fitTables(document), redrawCharts()));
  width = innerWidth;
};
onbeforeprint = () => setPrinting(true);
onafterprint = () => setPrinting(false);
matchMedia("print").onchange = ({ matches }) => setPrinting(matches);
setPrinting(matchMedia("print").matches);
fitTables(document);
drawNearest();
