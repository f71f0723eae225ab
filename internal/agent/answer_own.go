package agent

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/internal/agent/runsignal"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file has the answers that Runnel itself gives to pending calls. They are stored like a client's signals, so
// an answer that a client was told had been taken always stands.

// OwnAnswers returns the signals for the pending calls that need not wait any longer.
func (m *Machine) OwnAnswers(now time.Time) (signals []runsignal.Signal) {
	for _, call := range m.allCalls() {
		if !call.pending() {
			continue
		}
		if answer := m.ownAnswer(call, now); answer != nil {
			signals = append(signals, call.signal(answer))
		}
	}
	return signals
}

func (m *Machine) ownAnswer(call *Call, now time.Time) *storev1.Signal {
	if call.state == awaitingApproval {
		if added := m.messageInPlaceOf(call); added != nil {
			return denialByMessage(added)
		}
		// The call was already waiting when another call of its tool was approved for the session.
		by, isApproved := m.gate.sessionApprover(m.agentOf(call), call.toolName())
		if isApproved && call.approvalReason() == "" && !m.gate.guarded(call) {
			approve := &runnelv1.ResolveToolCallRequest_Approve_{Approve: new(runnelv1.ResolveToolCallRequest_Approve)}
			return answerSignal(by, &runnelv1.ResolveToolCallRequest{Answer: approve})
		}
	}
	if limit := m.plan.Definition.AskTimeout; limit > 0 && !now.Before(call.pendingSince().Add(limit)) {
		return expiry(limit)
	}
	return nil
}

// Expiry returns the signal that denies a pending call because no answer came.
func (c *Call) Expiry(waited time.Duration) runsignal.Signal { return c.signal(expiry(waited)) }

func expiry(waited time.Duration) *storev1.Signal {
	return denial("ask_timeout", fmt.Sprintf("no answer came within %v", waited))
}

// denial returns the signal that denies a call. by names the credential or the setting that caused the denial.
func denial(by, reason string) *storev1.Signal {
	deny := &runnelv1.ResolveToolCallRequest_Deny_{Deny: &runnelv1.ResolveToolCallRequest_Deny{Reason: reason}}
	return answerSignal(by, &runnelv1.ResolveToolCallRequest{Answer: deny})
}

func answerSignal(by string, answer *runnelv1.ResolveToolCallRequest) *storev1.Signal {
	return &storev1.Signal{By: by, Kind: &storev1.Signal_Resolve{Resolve: answer}}
}

// signal returns an answer to the call's latest wait as the queue stores it.
func (c *Call) signal(answer *storev1.Signal) runsignal.Signal {
	data, _ := proto.Marshal(answer) // only invalid UTF-8 could make this fail
	return runsignal.Signal{Key: c.key(c.round()), Value: string(data)}
}
