// Reads the body of a model request, in any provider's format, as messages and tools. Values stay JSON as it was
// written, so that no number is rounded, and a part that is not understood is shown whole.

import { bytes, joined } from "./format.js";
import { membersOf } from "./json.js";

/** @typedef {Record<string, string | undefined>} Fields An object's values, as JSON. */
/** @typedef {{label?: string, text?: string, json?: string}} Part */
/** @typedef {{role: string, parts: Part[]}} PromptMessage */
/** @typedef {{name: string, json: string}} PromptTool */

/** @returns {Fields} */
const fieldsOf = (json = "") => (json.startsWith("{") ? Object.fromEntries(membersOf(json).map(({ key, json }) => [key, json])) : {});

const itemsOf = (json = "") => (json.startsWith("[") ? membersOf(json).map((item) => item.json) : []);

/** @returns {string} */
const textOf = (json = "") => (json.startsWith('"') ? JSON.parse(json) : json);

const callTypes = ["tool_use", "function_call"];
const resultTypes = ["tool_result", "function_call_output"];
const fileKinds = ["image", "document", "image_url", "file", "input_image", "input_file", "inlineData"];

/**
 * A call or a result is a member of its part in some formats, and the part itself in others.
 * @param {Fields} part
 * @param {string | undefined} member
 * @param {string[]} types
 */
function unwrap(part, member, types) {
  if (member) return fieldsOf(member);
  return types.includes(textOf(part.type)) ? part : undefined;
}

/** @param {Fields} fields */
const callID = (fields) => textOf(fields.call_id ?? fields.tool_call_id ?? fields.tool_use_id ?? fields.toolUseId ?? fields.id);

/**
 * @param {string} json
 * @returns {Part[]}
 */
function partsOf(json = "null") {
  if (json === "null") return [];
  if (json.startsWith("[")) return itemsOf(json).flatMap((item) => partsOf(item));
  if (!json.startsWith("{")) return [{ text: textOf(json) }];
  const part = fieldsOf(json);
  const call = unwrap(part, part.toolUse ?? part.functionCall ?? part.function, callTypes);
  if (call) {
    const label = joined(`Calls ${textOf(call.name)}`, callID(call) || callID(part));
    return [{ label, json: textOf(call.input ?? call.args ?? call.arguments) }];
  }
  const result = unwrap(part, part.toolResult ?? part.functionResponse, resultTypes);
  if (result) {
    const response = fieldsOf(result.response);
    const failed = result.is_error === "true" || textOf(result.status) === "error" || response.error;
    const content = result.content ?? result.output ?? response.output ?? response.error ?? result.response;
    return [
      { label: joined(failed ? "Error" : "Result", textOf(result.name), callID(result)) },
      ...partsOf(content),
      ...partsOf(result.parts),
    ];
  }
  if (part.thinking) return [{ label: "Reasoning", text: textOf(part.thinking) }];
  if (part.text) return [{ label: part.thought === "true" ? "Reasoning" : "", text: textOf(part.text) }];
  if (fileKinds.some((kind) => kind in part || kind === textOf(part.type))) return [{ label: `A file, ${bytes(json.length)} as sent` }];
  return part.cachePoint ? [] : [{ json }];
}

/**
 * @param {string} json
 * @returns {PromptMessage}
 */
function messageOf(json) {
  const message = fieldsOf(json);
  const content = message.content ?? message.parts;
  if (!content && !message.tool_calls) {
    return { role: textOf(message.role) || (resultTypes.includes(textOf(message.type)) ? "tool" : "assistant"), parts: partsOf(json) };
  }
  const result = message.tool_call_id ? [{ label: joined("Result", callID(message)) }] : [];
  const reasoning = partsOf(message.reasoning_content ?? message.reasoning).map((part) => ({ ...part, label: "Reasoning" }));
  return { role: textOf(message.role), parts: [...result, ...reasoning, ...partsOf(content), ...partsOf(message.tool_calls)] };
}

/**
 * @param {string} json
 * @returns {PromptTool[]}
 */
function toolsOf(json) {
  const tool = fieldsOf(json);
  const inner = tool.function ?? tool.toolSpec;
  if (inner) return toolsOf(inner);
  if (tool.functionDeclarations) return itemsOf(tool.functionDeclarations).flatMap(toolsOf);
  return tool.cachePoint ? [] : [{ name: textOf(tool.name ?? tool.type), json }];
}

/** @param {string} body */
export function readPrompt(body) {
  const { system, instructions, systemInstruction, messages, contents, input, tools, toolConfig, ...rest } = fieldsOf(body.trim());
  const { tools: configured, ...toolSettings } = fieldsOf(toolConfig);
  const parts = partsOf(system ?? instructions ?? fieldsOf(systemInstruction).parts);
  const settings = Object.entries({ ...rest, ...toolSettings }).map(([key, json]) => `${JSON.stringify(key)}:${json}`);
  return {
    messages: [...(parts.length ? [{ role: "system", parts }] : []), ...itemsOf(messages ?? contents ?? input).map(messageOf)],
    tools: itemsOf(tools ?? configured).flatMap(toolsOf),
    settings: `{${settings.join(",")}}`,
  };
}
