// Long names, made to fit without losing what tells them apart.

/** A name that wraps after its slashes. */
function breakable(name) {
  return name.split(/(?<=[/;])/).map((part) => [part, element("wbr", {})]);
}

/** Cuts the middle out, since names tend to differ at their ends. */
function shortened(text, most) {
  const letters = [...text];
  if (letters.length <= most) return text;
  const head = Math.floor(most * 0.4);
  return `${letters.slice(0, head).join("")}…${letters.slice(head + 1 - most).join("")}`;
}

/** TFLite names a fused op after all its parts, with semicolons between them. */
const firstPart = (name) => name.replace(/(?<=.);.*/s, "…");

/** Maps each name to a shorter one that no other has, without the scopes that most are in. */
function toldApart(names) {
  const distinct = [...new Set(names)], scope = commonScope(distinct);
  const short = (name) => firstPart(name.startsWith(scope) ? name.slice(scope.length) : name);
  const alike = Map.groupBy(distinct, short);
  return new Map(distinct.map((name) => [name, short(name) && alike.get(short(name)).length === 1 ? short(name) : name]));
}

function commonScope(names, scope = "") {
  const inside = names.filter((name) => name.startsWith(scope));
  const deeper = Map.groupBy(inside, (name) => name.slice(0, name.indexOf("/", scope.length) + 1));
  const [next] = [...deeper].find(([inner, group]) => inner && group.length > Math.max(names.length * 0.8, 1)) ?? [];
  return next && next.length < 400 ? commonScope(names, next) : scope;
}
