const ROWS_AT_ONCE = 300, MOST_PRINTED = 20000, DAY = 864e5;
const alphabetical = new Intl.Collator("en", { numeric: true }).compare;
const numberFormat = (options) => new Intl.NumberFormat("en", options).format;
const decimals = (count) => ({ minimumFractionDigits: count, maximumFractionDigits: count });
const timeText = (time, width) => new Date(time).toISOString().slice(0, width).replace("T", " ");

// One format for a whole column, as fine as its values need.
function formatOf({ kind, values, words }) {
  if (kind === "text") return (code) => words[code];
  if (kind === "share") return numberFormat({ style: "percent" });
  const known = values.filter(Number.isFinite);
  if (kind === "time") {
    const width = known.every((time) => time % DAY === 0) ? 10 : known.every((time) => time % 6e4 === 0) ? 16 : 19;
    return (time) => timeText(time, width);
  }
  const money = decimals(known.some((value) => Math.abs(value) >= 0.5) ? 2 : 4);
  if (kind === "pnl") return numberFormat({ ...money, signDisplay: "exceptZero" });
  if (kind === "money") return numberFormat(money);
  if (known.every(Number.isInteger)) return numberFormat({});
  const coarse = numberFormat(decimals(2)), fine = numberFormat({ maximumSignificantDigits: kind === "price" ? 6 : 4 });
  return (value) => (Math.abs(value) >= 10 ? coarse(value) : fine(value));
}

function columnsOf(content) {
  return (content.unpacked ??= content.columns.map((column) => ({ ...column, values: unpack(column.values) })));
}

// Fills `place` with a table that sorts and filters, and grows as it is scrolled. `charted(row)` may give what a
// click on that row does. Gives the function that draws it afresh: whole, when it is to be printed.
function listing(place, content, charted) {
  const columns = columnsOf(content), formats = columns.map(formatOf), count = columns[0].values.length;
  const styles = columns.map(({ words }) => (!words ? "" : words.some((word) => word.length > 22) ? "prose" : "text"));
  const body = element("tbody"), told = element("span", { className: "caption" });
  const filter = element("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter the rows" });
  const order = Array.from({ length: count }, (_, row) => row);
  let rows = order;

  function rowOf(row) {
    const cells = columns.map(({ kind, values }, at) => {
      const value = values[row], tone = kind !== "pnl" || !value ? "" : value > 0 ? "gain" : "loss";
      return element("td", { className: tone || styles[at] }, Number.isNaN(value) ? "" : formats[at](value));
    });
    const onclick = charted(row);
    return element("tr", onclick ? { onclick, className: "charted" } : {}, ...cells);
  }
  function grow(more) {
    const shown = body.childElementCount;
    for (const row of rows.slice(shown, shown + more)) body.append(rowOf(row));
  }
  function draw(printing) {
    const wanted = filter.value.trim().toLowerCase();
    const matches = columns.filter(({ words }) => words)
      .map(({ words, values }) => [words.map((word) => word.toLowerCase().includes(wanted)), values]);
    rows = wanted ? order.filter((row) => matches.some(([found, values]) => found[values[row]])) : order;
    told.textContent = wanted ? `${rows.length.toLocaleString("en")} of ${count.toLocaleString("en")} rows` : "";
    body.replaceChildren();
    grow(printing ? MOST_PRINTED : rows.length <= 3 * ROWS_AT_ONCE ? rows.length : ROWS_AT_ONCE);
    const left = printing ? rows.length - body.childElementCount : 0;
    if (left) body.append(element("tr", {}, element("td", { colSpan: columns.length }, `${left} more rows`)));
    box.scrollTop = 0;
  }
  function sort(heading, { values, words }) {
    // Text starts from A, and numbers from the largest. A second click turns the order round.
    const sign = { ascending: -1, descending: 1 }[heading.ariaSort] ?? (words ? 1 : -1);
    const ranks = new Map(words?.toSorted(alphabetical).map((word, rank) => [word, rank]));
    const keys = words ? Float64Array.from(values, (code) => ranks.get(words[code])) : values;
    order.sort((a, b) => Number.isNaN(keys[a]) - Number.isNaN(keys[b]) || sign * (keys[a] - keys[b]) || 0);
    for (const each of headings) each.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    draw(false);
  }

  const headings = columns.map((column, at) => {
    const heading = element("th", { className: styles[at], tabIndex: 0 }, column.name);
    heading.onclick = () => sort(heading, column);
    heading.onkeydown = ({ key }) => key === "Enter" && sort(heading, column);
    return heading;
  });
  const table = element("table", {}, element("thead", {}, element("tr", {}, ...headings)), body);
  const box = element("div", { className: "scroll" }, table);
  box.onscroll = () => box.scrollTop + 3 * box.clientHeight > box.scrollHeight && grow(ROWS_AT_ONCE);
  filter.oninput = () => draw(false);
  place.append(count > 15 ? element("div", { className: "controls" }, filter, told) : "", box);
  draw(false);
  return draw;
}
