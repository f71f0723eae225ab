package webhook

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/runnel-dev/runnel/internal/store"
)

// message is a webhook's body. It holds nothing that a user or a model wrote, but for labels.
type message struct {
	Type      string    `json:"type"`
	Timestamp time.Time `json:"timestamp"`
	Data      data      `json:"data"`
}

type data struct {
	RunID     string            `json:"run_id,omitempty"`
	BatchID   string            `json:"batch_id,omitempty"`
	SessionID string            `json:"session_id,omitempty"`
	Sequence  int64             `json:"sequence,omitempty"`
	State     string            `json:"state"`
	Tenant    string            `json:"tenant"`
	Agent     string            `json:"agent"`
	User      string            `json:"user,omitempty"`
	Labels    map[string]string `json:"labels,omitempty"`
	*progress
}

type progress struct {
	Items            int64   `json:"item_count"`
	Succeeded        int64   `json:"succeeded_count"`
	Failed           int64   `json:"failed_count"`
	Cancelled        int64   `json:"cancelled_count"`
	InputTokens      int64   `json:"input_tokens"`
	OutputTokens     int64   `json:"output_tokens"`
	CostUSD          float64 `json:"cost_usd"`
	DeadlineExceeded bool    `json:"deadline_exceeded"`
}

func newMessage(n *notification) message {
	record := n.Record
	d := data{Tenant: record.Tenant, Agent: record.Agent}
	d.User, d.Labels = parseLabels(record.Labels)
	if strings.HasPrefix(n.Event, "run.") {
		d.RunID = n.ID
		d.BatchID = record.Batch
		d.SessionID = record.Session
		d.Sequence = n.Sequence
		d.State = "RUN_STATE_" + strings.ToUpper(record.State)
	} else {
		d.BatchID = n.ID
		d.State = "BATCH_STATE_" + strings.ToUpper(record.State)
		d.progress = &progress{
			Items:            record.Items,
			Succeeded:        record.Succeeded,
			Failed:           record.Failed,
			Cancelled:        record.Cancelled,
			InputTokens:      store.Count(record.Input),
			OutputTokens:     store.Count(record.Output),
			CostUSD:          record.Cost,
			DeadlineExceeded: record.Expired,
		}
	}
	return message{Type: n.Event, Timestamp: time.UnixMilli(n.Time).UTC(), Data: d}
}

// parseLabels reads a record's labels. Each is a line "key=value", and the user is the one with an empty key.
func parseLabels(lines string) (user string, labels map[string]string) {
	labels = map[string]string{}
	for line := range strings.Lines(lines) {
		key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "=")
		if key == "" {
			user = value
		} else {
			labels[key] = value
		}
	}
	return user, labels
}

// messageID is the same on every attempt. The standard forbids a dot in it.
func messageID(n *notification) string {
	_, what, _ := strings.Cut(n.Event, ".")
	return fmt.Sprintf("%s_%d_%s", n.ID, n.Sequence, what)
}

// sign returns one signature for each secret. A receiver needs only one to match, so it can change
// its secret while both are in use.
func sign(secrets []string, id string, now time.Time, body []byte) (string, error) {
	signatures := make([]string, len(secrets))
	for i, secret := range secrets {
		signer, err := standardwebhooks.NewWebhook(secret)
		if err != nil {
			return "", err
		}
		signatures[i], err = signer.Sign(id, now, body)
		if err != nil {
			return "", err
		}
	}
	return strings.Join(signatures, " "), nil
}

// post makes one attempt.
func (s *Sender) post(ctx context.Context, to Endpoint, n *notification) error {
	ctx, cancel := context.WithTimeout(ctx, s.opts.Timeout)
	defer cancel()
	body, err := json.Marshal(newMessage(n))
	if err != nil {
		return err
	}
	id := messageID(n)
	now := time.Now()
	signature, err := sign(to.Secrets, id, now, body)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, to.URL, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "runnel")
	request.Header.Set(standardwebhooks.HeaderWebhookID, id)
	request.Header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	request.Header.Set(standardwebhooks.HeaderWebhookSignature, signature)

	response, err := s.client.Do(request)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err // without the URL, which may hold a token
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, 4<<10) // only so that the connection can be used again
	if response.StatusCode/100 != 2 {
		return &refusal{status: response.StatusCode, retryAfter: retryAfter(response.Header)}
	}
	return nil
}
