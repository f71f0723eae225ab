// Command restate times the support task as a Restate handler with one journalled step per call.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"strings"

	restate "github.com/restatedev/sdk-go"
	"github.com/restatedev/sdk-go/server"

	"github.com/runnel-dev/runnel/bench/loop"
	"github.com/runnel-dev/runnel/bench/measure"
)

const (
	ingress  = "http://127.0.0.1:18180"
	admin    = "http://127.0.0.1:18170"
	endpoint = "127.0.0.1:18190"
)

func step[In any](
	ctx restate.Context, fn func(context.Context, In) (loop.Message, error),
) func(In) (loop.Message, error) {
	return func(in In) (loop.Message, error) {
		out, err := restate.Run(ctx, func(ctx restate.RunContext) (loop.Message, error) { return fn(ctx, in) })
		if err != nil {
			return out, err
		}
		return out, nil
	}
}

func support(ctx restate.Context, model string) (string, error) {
	return loop.Run(model, step(ctx, loop.CallModel), step(ctx, loop.CallTool))
}

func main() {
	service := restate.NewService("Support").Handler("run", restate.NewServiceHandler(support))
	ready := restate.NewService("Ready").Handler("ping", restate.NewServiceHandler(
		func(_ restate.Context, text string) (string, error) { return text, nil }))
	go func() {
		log.Fatal(server.NewRestate().WithLogger(slog.DiscardHandler, true).Bind(service).Bind(ready).
			Start(context.Background(), endpoint))
	}()

	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 16384}}
	post := func(url, body string, into any) error {
		resp, err := client.Post(url, "application/json", strings.NewReader(body))
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if resp.StatusCode >= http.StatusMultipleChoices {
			return fmt.Errorf("%s: %s", url, resp.Status)
		}
		return json.NewDecoder(resp.Body).Decode(into)
	}
	measure.Await(func() error {
		return post(admin+"/deployments", `{"uri":"http://`+endpoint+`","force":true}`, new(any))
	})
	// The ingress learns of a deployment a moment after it is registered.
	measure.Await(func() error { return post(ingress+"/Ready/ping", `""`, new(string)) })
	measure.Report(func(_ context.Context, model string) (answer string, err error) {
		err = post(ingress+"/Support/run", `"`+model+`"`, &answer)
		return answer, err
	})
}
