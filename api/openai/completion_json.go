package openai

import "github.com/runnel-dev/runnel/internal/base/rawjson"

func (c *completion) writeHead(b *rawjson.Builder, object string) *rawjson.Builder {
	b.Raw(`{"id":`).String(segmentID(completionKind, c.RunID, c.After)).Raw(`,"object":`).String(object)
	return b.Raw(`,"created":`).Int(int(c.created)).Raw(`,"model":`).String(c.agent)
}

// body returns a completion that has ended.
func (c *completion) body() []byte {
	b := c.writeHead(rawjson.NewBuilder(len(c.content)+1<<10), "chat.completion")
	b.Raw(`,"choices":[{"index":0,"logprobs":null,"finish_reason":`).String(c.finishReason)
	b.Raw(`,"message":{"role":"assistant","content":`)
	if c.content == "" && (len(c.calls) > 0 || c.refusal != "") {
		b.Raw("null")
	} else {
		b.String(c.content)
	}
	textOrNull(b.Raw(`,"refusal":`), c.refusal)
	if len(c.calls) > 0 {
		c.writeCalls(b)
	}
	return c.writeUsage(b.Raw("}}]")).Raw("}").Bytes()
}

func (c *completion) writeCalls(b *rawjson.Builder) *rawjson.Builder {
	b.Next(`"tool_calls":[`)
	for i, call := range c.calls {
		b.Next(`{"id":`).String(call.publicID())
		if c.stream != nil {
			b.Raw(`,"index":`).Int(i)
		}
		b.Raw(`,"type":"function","function":{"name":`).String(c.note.clientName(call.GetName()))
		b.Raw(`,"arguments":`).String(call.arguments()).Raw("}}")
	}
	return b.Raw("]")
}

func (c *completion) writeUsage(b *rawjson.Builder) *rawjson.Builder {
	usage := c.Usage()
	input, output := int(usage.GetInputTokens()), int(usage.GetOutputTokens())
	b.Raw(`,"usage":{"prompt_tokens":`).Int(input).Raw(`,"completion_tokens":`).Int(output)
	b.Raw(`,"total_tokens":`).Int(input + output)
	b.Raw(`,"prompt_tokens_details":{"cached_tokens":`).Int(int(usage.GetCacheReadTokens()))
	return b.Raw(`},"completion_tokens_details":{"reasoning_tokens":`).Int(int(usage.GetReasoningTokens())).Raw("}}")
}

// beginChunk returns a builder for the members of a chunk's delta.
func (c *completion) beginChunk(size int) *rawjson.Builder {
	return rawjson.NewBuilder(len(c.head) + size + 128).RawBytes(c.head).Raw(`,"choices":[{"index":0,"delta":{`)
}

func (c *completion) sendChunk(b *rawjson.Builder, finishReason string) {
	textOrNull(b.Raw(`},"finish_reason":`), finishReason).Raw("}]")
	if c.sendsUsage {
		b.Raw(`,"usage":null`)
	}
	c.stream.send(b.Raw("}\n\n").Bytes())
}

// sendDelta does nothing if the completion is not streamed. member is JSON up to the text.
func (c *completion) sendDelta(member, text string) {
	if c.stream != nil {
		c.sendChunk(c.beginChunk(len(text)).Raw(member).String(text), "")
	}
}

func (c *completion) sendEnd() {
	if len(c.calls) > 0 {
		c.sendChunk(c.writeCalls(c.beginChunk(0)), "")
	}
	c.sendChunk(c.beginChunk(0), c.finishReason)
	if c.sendsUsage {
		b := new(rawjson.Builder).RawBytes(c.head).Raw(`,"choices":[]`)
		c.stream.send(c.writeUsage(b).Raw("}\n\n").Bytes())
	}
	c.stream.end()
}
