// Shows the OpenAPI description. It needs no script from elsewhere, so it works offline.
import { element } from "./elements.js";

const { paths, "x-needs-key": needsKey } = await (await fetch("openapi.json")).json();
const header = needsKey ? ' -H "Authorization: Bearer $BERT_KERAS_API_KEY"' : "";
for (const [path, { get, post }] of Object.entries(paths)) {
  const parts = [element("h2", {}, `${post ? "POST" : "GET"} ${path}`), element("p", {}, (post ?? get).summary)];
  if (post) {
    const { example, schema } = post.requestBody.content["application/json"];
    const answer = post.responses[200].content?.["application/json"].example;
    const statuses = Object.entries(post.responses).map(([status, { description }]) => `${status}: ${description}`);
    parts.push(
      element("pre", {}, `curl${header} -d '${JSON.stringify(example)}' ${location.origin}${path.replace("{name}", "model")}`),
      element("details", {}, element("summary", {}, "Its answer"), element("pre", {}, JSON.stringify(answer, null, 2) ?? "")),
      element("details", {}, element("summary", {}, "The body's schema"), element("pre", {}, JSON.stringify(schema, null, 2))),
      element("details", {}, element("summary", {}, "Statuses"), element("pre", {}, statuses.join("\n"))),
    );
  }
  document.getElementById("endpoints").append(...parts);
}
