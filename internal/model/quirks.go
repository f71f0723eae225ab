package model

// Quirks are the ways in which one model at one provider departs from its protocol. An adapter
// knows what each means on the wire, and nothing of who has it: package providers says that.
type Quirks uint32

// The quirks.
const (
	// On every protocol.

	ShortCallIDs    Quirks = 1 << iota // a call's ID must be nine letters and digits
	NoUserAfterTool                    // the assistant must speak between a tool's result and the user
	SchemaInPrompt                     // an output schema cannot be given natively
	NeedsReasoning                     // earlier turns are refused without their reasoning, which is not signed
	OpensThinking                      // the chat template writes <think>, so the reply has only </think>
	ThinkingTag                        // the model puts its reasoning in <thinking> unasked
	ThoughtTag                         // or in <thought>
	ReasoningTag                       // or in <reasoning>
	ThinkTokens                        // or between special tokens of its own, such as [THINK]
	ThinkingBudget                     // reasoning is asked for in tokens and not by level

	// On openai-chat.

	MaxCompletionTokens  // the output limit is max_completion_tokens
	TakesCacheKey        // prompt_cache_key is known
	TakesCacheControl    // caching must be asked for with cache_control
	SchemaWithTools      // a response format does not keep the model from calling tools
	NoStreamOptions      // stream_options is refused
	NoReasoningContent   // a message is refused for its reasoning_content
	NoReasoningField     // a message is refused for its reasoning
	NeedsCallSignature   // a turn's first call is refused without Gemini's signature
	ThinkingSwitch       // reasoning is turned off with thinking.type, not with an effort
	NoEffortWithTools    // tools are refused if reasoning is asked for
	NoReasoningWithTools // tools are refused unless reasoning is turned off

	// On openai-responses.

	DeveloperMessage   // the system text is cached only as a message
	CacheBreakpoint    // and only if its end is marked
	NoReasoningSummary // a summary may not be asked for

	// On anthropic.

	ThinksBetweenTools // the least thinking is between_tools, not disabled

	// On gemini.

	Gemini2   // no media in results, no check of signatures, and no response schema beside tools
	NoCallIDs // a call or a result is refused for its ID

	// On Bedrock's Converse, which also knows TakesCacheControl and NoReasoningContent.

	NestedEffort  // reasoning is asked for with reasoning.effort
	NovaReasoning // or with reasoningConfig
	QwenReasoning // or with reasoning_config
)

// Has reports whether q includes quirk.
func (q Quirks) Has(quirk Quirks) bool { return q&quirk != 0 }
