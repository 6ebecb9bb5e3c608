// Asks the model as the user types. One request is under way at a time, and only the current input's answer shows.
import { element } from "./elements.js";
import { draw } from "./views.js";

const byId = (id) => document.getElementById(id);
const SECONDS_TO_WAIT = 60;
let info;
let typing;
let isAsking = false;

async function call(path, body) {
  // A header holds bytes, and the server compares those of UTF-8.
  const key = String.fromCharCode(...new TextEncoder().encode(byId("key").value));
  const request = { headers: key ? { Authorization: `Bearer ${key}` } : {}, signal: AbortSignal.timeout(1000 * SECONDS_TO_WAIT) };
  const response = await fetch(path, body ? { ...request, method: "POST", body: JSON.stringify(body) } : request).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.status === 401) {
    byId("key-label").hidden = false;
    throw new Error(key ? "That key is wrong." : "Enter the server's key.");
  }
  const content = await response.json();
  if (!response.ok) throw new Error(content.error);
  return content;
}

function say(text, isError = false) {
  byId("status").textContent = text;
  byId("status").className = isError ? "error" : "";
}

function show(prediction, input) {
  byId("result").replaceChildren(...(prediction ? draw(prediction, input, info) : []));
  byId("cut").hidden = !prediction?.truncated;
  byId("json").textContent = prediction ? JSON.stringify(prediction, null, 2) : "";
  byId("raw").hidden = !prediction;
  byId("raw").open ||= Boolean(prediction) && !byId("result").hasChildNodes();
}

const boxes = () => [...byId("fields").querySelectorAll("textarea")];
const typed = () => JSON.stringify(boxes().map(({ name, value }) => [name, value]));

function valueOf({ name, value }) {
  const text = value.toWellFormed();
  if (info.lists.includes(name)) return text.split("\n").filter((line) => line.trim());
  return info.numbers.includes(name) ? text.match(/[^\s,[\]]+/g)?.map(Number) : text;
}

async function ask() {
  if (isAsking || !info) return;
  const empty = boxes().filter(({ value }) => !value.trim());
  if (empty.length === boxes().length) return say("Type, and the answer appears here.");
  if (empty.length) return say(`Fill in ${empty.map(({ name }) => name).join(" and ")} too.`);

  const [asked, started] = [typed(), performance.now()];
  const input = Object.fromEntries(boxes().map((box) => [box.name, valueOf(box)]));
  isAsking = true;
  const outcome = await call("predict", { inputs: [input] }).catch((error) => error);
  isAsking = false;
  if (asked !== typed()) return ask();
  if (outcome instanceof Error) return say(outcome.message, true);
  show(outcome.predictions[0], input);
  say(`Answered in ${Math.round(performance.now() - started)} ms.`);
}

function changed() {
  show(null);
  say("Waiting for the answer…");
  clearTimeout(typing);
  typing = setTimeout(ask, 120);
}

// The texts are kept in the tab, so that they outlast a change of the form and a visit to the API's page.
function showFields() {
  const made = info.forms[byId("form").value].map((name) => {
    const caption = info.lists.includes(name) ? `${name}, one on each line` : name;
    const value = sessionStorage.getItem(name) ?? "";
    return element("label", {}, element("span", {}, caption), element("textarea", { name, dir: "auto", value }));
  });
  byId("fields").replaceChildren(...made);
  changed();
}

async function start() {
  show(null);
  try {
    info = await call("info");
  } catch (error) {
    return say(error.message, true);
  }
  const forms = Object.entries(info.forms);
  const chosen = byId("form").value;
  byId("title").textContent = `bert-keras: ${info.task.replaceAll("_", " ")}`;
  byId("form").replaceChildren(...forms.map(([value, fields]) => element("option", { value }, fields.join(" and "))));
  byId("form").value = chosen in info.forms ? chosen : "serving_default";
  byId("form-label").hidden = forms.length < 2;
  showFields();
  boxes()[0].focus();
}

byId("key").addEventListener("change", start);
byId("form").addEventListener("change", showFields);
byId("fields").addEventListener("input", ({ target }) => {
  changed();
  sessionStorage.setItem(target.name, target.value);
});
start();
