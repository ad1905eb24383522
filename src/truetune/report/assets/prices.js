const TRADES_IN_VIEW = 20;

// The chart of entries and exits: one line at a time, over the dates of a few of its trades.
// `trades` are the columns of their listing. Gives `draw`, and `show(row)` to turn to one trade.
function priceChart(place, content, trades) {
  const column = (name) => trades.find((each) => each.name === name).values;
  const times = [column("entry time"), column("exit time")], pnl = column("P&L");
  const lineOf = unpack(content.line), heights = content.heights.map(unpack), kinds = content.kinds.map(unpack);
  const money = formatOf({ kind: "pnl", values: pnl });
  const choice = element("select", { ariaLabel: "Instrument" },
    ...content.lines.map(({ name }, at) => element("option", { value: at }, name)));
  let rows, first, span; // the line's trades, oldest first; and those in view

  function choose(line) {
    choice.value = line;
    rows = [...lineOf.keys()].filter((row) => lineOf[row] === line).sort((a, b) => times[0][a] - times[0][b]);
    view(Infinity, TRADES_IN_VIEW);
  }
  function view(start, count) {
    span = count;
    first = Math.max(Math.min(start, rows.length - span), 0);
  }
  function dateRange(x) {
    if (span >= rows.length && span !== 1) return [x[0], Math.max(x.at(-1), ...rows.map((row) => times[1][row] || 0))];
    const shown = rows.slice(first, first + span), from = times[0][shown[0]];
    const to = Math.max(...shown.map((row) => times[1][row] || x.at(-1)));
    const margin = Math.max((to - from) / 25, (20 * (x.at(-1) - x[0])) / x.length);
    return [Math.max(from - margin, x[0]), Math.min(to + margin, Math.max(to, x.at(-1)))];
  }
  function figure() {
    const line = content.lines[choice.value], y = unpack(line.values);
    const x = unpack(content.axes[line.axis]).subarray(line.start, line.start + y.length);
    const [from, to] = dateRange(x), inView = (time) => time >= from && time <= to;
    const { data, layout } = structuredClone(content.plot);
    Object.assign(data[0], { x: [...x.filter(inView)], y: [...y.filter((_, at) => inView(x[at]))] });
    for (const trace of data.slice(1)) trace.hovertext = [];
    for (const end of [0, 1]) {
      for (const row of rows.filter((row) => inView(times[end][row]))) {
        const trace = data[1 + kinds[end][row]];
        trace.x.push(times[end][row]);
        trace.y.push(heights[end][row]);
        trace.hovertext.push(Number.isNaN(pnl[row]) ? "" : `P&amp;L ${money(pnl[row])}`);
      }
    }
    layout.shapes = layout.shapes?.filter((shape) => inView(shape.x0));
    return { data, layout };
  }

  const button = (label, act) => element("button", { type: "button", onclick: () => (act(), draw()) }, label);
  const step = (way) => () => view(first + way * Math.min(span, TRADES_IN_VIEW), Math.min(span, TRADES_IN_VIEW));
  place.before(element("div", { className: "controls" },
    choice, button("Earlier", step(-1)), button("Later", step(1)), button("All dates", () => view(0, Infinity))));
  choice.onchange = () => (choose(Number(choice.value)), draw());
  choose(0);
  const draw = chart(place, figure);

  function show(row) {
    choose(lineOf[row]);
    view(rows.indexOf(row), 1);
    draw();
    place.parentElement.scrollIntoView({ block: "nearest" });
  }
  return { draw, charted: (row) => lineOf[row] >= 0 && (() => show(row)) };
}
