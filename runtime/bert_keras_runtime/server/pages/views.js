// Draws a prediction. Which views it gets follows from its keys, so a task of one's own gets those that fit.
import { element } from "./elements.js";

const MOST_BARS = 8;
const percent = (score) => `${(100 * score).toFixed(1)}%`;

function bars(scores, chosen = []) {
  const best = [...scores].sort((a, b) => b[1] - a[1]).slice(0, Math.max(MOST_BARS, chosen.length));
  return best.map(([name, score]) =>
    element(
      "div",
      { className: chosen.includes(name) ? "bar chosen" : "bar" },
      element("span", {}, name.replaceAll("_", "_\u200b")), // A long name may break after an underscore.
      element("progress", { value: score, ariaHidden: "true" }),
      element("span", {}, percent(score)),
    ),
  );
}

function mark({ label, score }) {
  const made = element("mark", { title: percent(score) });
  if (label) {
    made.dataset.label = label;
    made.style.setProperty("--hue", [...label].reduce((hue, letter) => (hue * 31 + letter.codePointAt(0)) % 360, 0));
  }
  return made;
}

// Offsets count code points. Spans may nest. One that crosses another cannot be drawn in place, and is listed below.
function passage(text, spans) {
  const characters = [...text];
  const root = element("p", { className: "passage" });
  const open = [{ node: root, end: characters.length }];
  const crossing = [];
  let shown = 0;
  const showUpTo = (end) => {
    open.at(-1).node.append(characters.slice(shown, end).join(""));
    shown = end;
  };
  const closeUpTo = (position) => {
    while (open.length > 1 && open.at(-1).end <= position) {
      showUpTo(open.at(-1).end);
      open.pop();
    }
  };
  for (const span of [...spans].sort((a, b) => a.start - b.start || b.end - a.end)) {
    closeUpTo(span.start);
    const node = mark(span);
    if (span.end > open.at(-1).end) {
      node.append(span.text);
      crossing.push(element("p", {}, node));
      continue;
    }
    showUpTo(span.start);
    open.at(-1).node.append(node);
    open.push({ node, end: span.end });
  }
  closeUpTo(characters.length);
  showUpTo(characters.length);
  return [root, ...crossing];
}

const note = (text) => element("p", {}, element("small", {}, text));

const cells = (columns) =>
  Object.entries(columns).map(([name, value]) =>
    element("div", {}, element("b", {}, `${name}: `), typeof value === "string" ? value : JSON.stringify(value)),
  );

const VIEWS = {
  abstained: ({ abstained }) => (abstained ? [element("p", {}, element("b", {}, "No answer."), " The model is not sure. These are its guesses:")] : []),
  label: ({ label, scores, abstained }) => (scores ? bars(Object.entries(scores), abstained ? [] : [label]) : []),
  labels: ({ labels, scores }) => (scores ? bars(Object.entries(scores), labels) : []),
  choice: ({ choice, scores }, { choices }) => bars(scores.map((score, n) => [choices[n], score]), [choices[choice]]),
  value: ({ value }) => [element("h1", {}, [value].flat().map((number) => number.toPrecision(4)).join(", "))],
  entities: ({ entities }, input) => [
    ...passage(input.text ?? input.words.join(" "), entities),
    ...(entities.length ? [] : [note("No entities.")]),
  ],
  relations: ({ relations }) => [
    element("ul", {}, ...relations.map(({ subject, object, label, score }) =>
      element("li", {}, subject.text, " → ", element("b", {}, label), " → ", object.text, " ", element("small", {}, percent(score))),
    )),
  ],
  answer: (found, { context }) => 
    found.answer
      ? [element("p", {}, element("b", {}, found.answer), " ", element("small", {}, percent(found.score))), ...passage(context, [found])]
      : [note("The passage has no answer.")],
  hits: ({ hits }) => [
    element("ol", {}, ...hits.map(({ id, score, text, passage, ...columns }) =>
      element("li", {}, passage ?? text ?? "", " ", element("small", {}, `id ${id}, score ${score.toFixed(3)}`), ...cells(columns)),
    )),
  ],
  masks: ({ masks }, _, { mask_token }) =>
    masks.length
      ? masks.flatMap((guesses, n) => [note(`Mask ${n + 1}`), ...bars(guesses.map(({ token, score }) => [token, score]))])
      : [note(`Type ${mask_token} where a word is missing.`)],
  output: ({ output }) => [element("p", { className: "passage" }, output)],
  embedding: ({ embedding }) => [
    note(`A vector of ${embedding.length} numbers:`),
    element("pre", {}, `${embedding.slice(0, 12).map((number) => number.toFixed(4)).join(", ")}, …`),
  ],
};

// A Keras model of one's own names its outputs freely, so only those with a score for each label are drawn.
function ownOutputs(prediction) {
  const labelled = Object.entries(prediction).filter(([, value]) => value?.constructor === Object);
  return labelled.flatMap(([name, scores]) => [note(name), ...bars(Object.entries(scores))]);
}

export function draw(prediction, input, info) {
  if (info.task === "keras") return ownOutputs(prediction);
  return Object.keys(VIEWS).filter((key) => key in prediction).flatMap((key) => VIEWS[key](prediction, input, info));
}
