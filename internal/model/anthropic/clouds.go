package anthropic

import (
	"context"
	"maps"
	"net/url"
	"strings"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/bedrock"
	"github.com/runnel-dev/runnel/internal/model/wire"
)

// resold is Claude at a cloud that names the model in the path and the protocol's version in the body.
type resold struct {
	*wire.ToolFormat
	client  *wire.Client
	members string // what the body has in place of the model and of the usual options for streaming
	url     func(name string) *url.URL
}

// NewOnVertex returns the provider behind client, whose base URL is that of the publisher.
func NewOnVertex(client *wire.Client) model.Provider {
	return &resold{
		ToolFormat: toolFormat, client: client, members: `"anthropic_version":"vertex-2023-10-16","stream":true`,
		url: func(name string) *url.URL {
			return client.URL("/models/" + strings.TrimPrefix(name, "anthropic/") + ":streamRawPredict")
		},
	}
}

// NewOnBedrock returns the provider behind client.
func NewOnBedrock(client *wire.Client) model.Provider {
	members := new(rawjson.Builder).Raw(`"anthropic_version":"bedrock-2023-05-31"`)
	own := *client
	own.Header = maps.Clone(client.Header)
	if betas := own.Header.Get("Anthropic-Beta"); betas != "" { // Bedrock reads them only from the body
		own.Header.Del("Anthropic-Beta")
		members.Next(`"anthropic_beta":[`)
		for beta := range strings.SplitSeq(betas, ",") {
			members.Comma().String(strings.TrimSpace(beta))
		}
		members.Raw("]")
	}
	return &resold{
		ToolFormat: toolFormat, client: &own, members: string(members.Bytes()),
		url: func(name string) *url.URL { return bedrock.ModelURL(name, "invoke-with-response-stream") },
	}
}

func (p *resold) Stream(ctx context.Context, req *model.Request, emit func(model.Delta)) (*model.Response, error) {
	j := newBody(req).Raw("{" + p.members)
	binding, format, mayThink := writeConversation(j, req, &wire.Prefix{Label: "anthropic " + req.Model})
	// Not all of a cloud's models take the field that caches a whole request, so its last block is marked.
	const ends = "}]}" // the block, the content and the message
	j.Reopen(ends).Raw("," + cacheControl + ends + "]")
	writeOptions(j, req, format, mayThink)

	d := &decoder{Turn: wire.Turn{Request: req, Emit: emit}, binding: binding}
	return p.client.Stream(ctx, p.url(req.Model), j.Raw("}").Bytes(), d, &d.Turn)
}
