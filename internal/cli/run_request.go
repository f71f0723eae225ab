package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// requestFlags are the flags of `runnel run` that become fields of its request.
type requestFlags struct {
	request *runnelv1.CreateRunRequest // the flags that need no conversion write straight into it

	timeout       time.Duration
	attachments   []string
	schemaPath    string
	onBusy, onAsk *string
	budget        *budgetFlags
}

func addRequestFlags(cmd *cobra.Command) *requestFlags {
	r := new(runnelv1.CreateRunRequest)
	f := &requestFlags{request: r, budget: addBudgetFlags(cmd, "budget-")}
	flags := cmd.Flags()
	flags.StringVarP(&r.SessionId, "session", "s", "", "continue, or begin, the session with this `ID`")
	flags.StringVar(&r.RequestId, "request-id", "",
		"an idempotency `key`: the same command again gives the same run (default: random)")
	flags.StringVar(&r.User, "user", "", "the `ID` of the end user that the run acts for")
	flags.StringSliceVar(&r.Tools, "tools", nil,
		"narrow the agent's tools to these `names`: server, server__tool, '!name'")
	flags.Int32Var(&r.MaxSteps, "max-steps", 0, "the most model turns (default: the agent's limit)")
	r.Variables = pairsFlag(cmd, "var", "a value for a chain's {{var:KEY}}")
	r.Labels = pairsFlag(cmd, "label", "a label to find the run by")
	r.OperationIds = pairsFlag(cmd, "operation-id", "your own operation ID for a tool, as server__tool=ID")

	flags.DurationVar(&f.timeout, "timeout", 0, "the longest running time, such as 90s (default: the agent's limit)")
	flags.StringArrayVar(&f.attachments, "attach", nil,
		"send this image, PDF or text `file` with the prompt; may be repeated")
	flags.StringVar(&f.schemaPath, "output-schema", "", "a `file` with a JSON Schema that the answer must satisfy")
	f.onBusy = choiceFlag(cmd, "on-busy", "", "what to do if the session has a run in progress",
		"enqueue", "reject", "interrupt")
	f.onAsk = choiceFlag(cmd, "on-ask", "", "what to do with a call that needs approval", "wait", "deny")
	return f
}

// buildRequest makes a request from the flags, the files that they name and the prompt.
// It leaves the agent and the model empty.
func (inv *invocation) buildRequest(
	ctx context.Context, f *requestFlags, args []string,
) (*runnelv1.CreateRunRequest, error) {
	r := f.request
	r.RequestId = cmp.Or(r.RequestId, rand.Text()) // with an ID, the request can be sent again after an outage
	r.Budget = f.budget.applyTo(nil)
	r.OnBusy = runnelv1.BusyPolicy(enumNumber(runnelv1.BusyPolicy_value, "BUSY_POLICY_", *f.onBusy))
	r.OnAsk = runnelv1.AskPolicy(enumNumber(runnelv1.AskPolicy_value, "ASK_POLICY_", *f.onAsk))
	if f.timeout != 0 {
		r.Timeout = durationpb.New(f.timeout)
	}

	var err error
	r.OutputSchemaJson, err = inv.readSchema(ctx, f.schemaPath)
	if err != nil {
		return nil, err
	}
	for _, path := range f.attachments {
		attachment, err := inv.readAttachment(ctx, path)
		if err != nil {
			return nil, fmt.Errorf("--attach: %w", err)
		}
		r.Attachments = append(r.Attachments, attachment)
	}
	r.Input, err = inv.readPrompt(ctx, args)
	if err != nil {
		return nil, err
	}
	if strings.TrimSpace(r.Input) == "" && r.Attachments == nil {
		return nil, usagef("there is no prompt: give it as an argument, or pipe it in")
	}
	return r, nil
}
