// Fields for the variables that an agent's instructions use.

import { h } from "./dom.js";
import { draft } from "./drafts.js";
import { field } from "./parts.js";

/**
 * An empty field sets no variable, so that its default applies, or the server says that it is missing.
 * @param {string} name The start of its drafts' names.
 * @param {Agent | undefined} agent
 */
export function variablesForm(name, agent) {
  const drafts = (agent?.variables ?? []).map((variable) => ({ variable, typed: draft(`${name}variable ${variable}`) }));
  const fields = drafts.map(({ variable, typed }) => field(variable, h("input", typed)));
  return {
    values: () => Object.fromEntries(drafts.filter(({ typed }) => typed.value).map(({ variable, typed }) => [variable, typed.value])),
    fields: fields.length > 0 && h("div", { className: "pair variables", role: "group", ariaLabel: "Variables" }, fields),
  };
}
