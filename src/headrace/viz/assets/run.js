// What a run shows of the graph: where its time went, and which tensors are spoilt.

/** Gives each node the steps that it is part of, and those whose time it shows. */
function linkedSteps(steps, nodes) {
  for (const node of nodes) Object.assign(node, { steps: [], charges: [] });
  return steps.map(([ms, ops, members, charged]) => {
    const step = { ms, ops, charged: charged.map((index) => nodes[index]) };
    for (const index of members) nodes[index].steps.push(step);
    for (const node of step.charged) node.charges.push(step);
    return step;
  });
}

/** A step counts once, however many of these nodes it runs. `sharers` show its time too. */
function timingOf(nodes) {
  const own = new Set(nodes), distinct = (key) => [...new Set(nodes.flatMap((node) => node[key]))];
  const charges = distinct("charges"), steps = charges.length ? charges : distinct("steps");
  const sharers = [...new Set(steps.flatMap((step) => step.charged))].filter((node) => !own.has(node));
  return { steps, sharers, ms: sum(charges, (step) => step.ms), fused: !charges.length && steps.length > 0 };
}

/** NaN always spoils. Infinity does only downstream of a fault, since a mask holds it on purpose. */
function markSpoilt(tensors, faults) {
  const reached = new Set(faults);
  for (const x of reached) {
    const results = x.readers.flatMap((node) => node.outputs);
    for (const y of results) if (!y.statistics || y.statistics.nans || y.statistics.infinities) reached.add(y);
  }
  for (const x of tensors) x.spoilt = x.statistics?.nans > 0 || (x.statistics?.infinities > 0 && reached.has(x));
}

const hasRun = (node) => node.calls || node.outputs.some((x) => x.statistics || x.ran || x.value);
