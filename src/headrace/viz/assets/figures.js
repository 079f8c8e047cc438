// The building blocks of the panel: sections, tables of facts, rankings and histograms.

const MOST_LISTED = 12;

function section(title, body) {
  return [body].flat().some(Boolean) && [element("h3", {}, title), body];
}

function facts(pairs) {
  const rows = pairs.filter(([, value]) => value).map(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]);
  return rows.length > 0 && element("dl", {}, rows);
}

/** The first few, and a button for more. */
function listed(things, render, most = MOST_LISTED) {
  const rest = things.slice(most);
  const click = (event) => event.target.replaceWith(element("div", {}, listed(rest, render, 200)));
  const more = rest.length > 0 && element("button", { class: "link", click }, `${whole(rest.length)} more`);
  return [...things.slice(0, most).map(render), more];
}

function tally(counts) {
  return listed(counts, ([op, count]) => ranked("", count / counts[0][1], element("span", {}, op), whole(count)));
}

function ranked(style, share, name, figure) {
  return element("div", { class: `rank ${style}`, style: `--share: ${share * 100}%` }, name, element("span", {}, figure));
}

function figuresOf({ count, nans, infinities, zeros, low, high, mean, deviation }, drawn) {
  const finite = count > nans + infinities;
  const alarm = (number) => number && element("span", { class: "alarm" }, `${whole(number)} of ${whole(count)}`);
  return [
    ["range", finite && !drawn && `${rounded(low)} to ${rounded(high)}`],
    ["mean ± sd", finite && low < high && `${rounded(mean)} ± ${rounded(deviation)}`],
    ["zeros", zeros && percent(zeros / count)],
    ["NaN", alarm(nans)],
    ["infinite", alarm(infinities)],
  ];
}

/** Each bin in use is at least a line high, so that outliers show. */
function histogram(counts, { low, high }) {
  const most = Math.max(...counts);
  const bars = counts.map((count, x) => {
    const height = count && Math.max((count / most) * 40, 1);
    return shape("rect", { x: x + 0.08, y: 40 - height, width: 0.84, height });
  });
  return [
    shape("svg", { class: "histogram", viewBox: `0 0 ${counts.length} 40`, preserveAspectRatio: "none" }, bars),
    element("div", { class: "ends" }, element("span", {}, rounded(low)), element("span", {}, rounded(high))),
  ];
}
