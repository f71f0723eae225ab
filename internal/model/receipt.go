package model

import "errors"

// Receipt is what decides the cost of one request to a provider.
type Receipt struct {
	Reported Usage
	// Written is the bytes of text and reasoning that the model has sent, and those of a whole reply's calls.
	Written int
	// Whole says that the reply got to its end, and CutOff that it began and broke off. A refusal is neither.
	Whole, CutOff bool
}

// NewReceipt returns the receipt for what [Provider.Stream] has returned, after emitting so many bytes.
func NewReceipt(response *Response, err error, emitted int) Receipt {
	receipt := Receipt{Written: emitted}
	if err == nil {
		receipt.Reported = response.Usage
		receipt.Whole = true
		for _, call := range response.Calls {
			receipt.Written += len(call.Name) + len(call.Arguments)
		}
	} else if cut, ok := errors.AsType[*Interrupted](err); ok {
		receipt.Reported = cut.Usage
		receipt.CutOff = true
	} else if failed, ok := errors.AsType[*Error](err); ok {
		receipt.Reported = failed.Usage
		receipt.CutOff = failed.CutOff
	}
	return receipt
}

// Plus returns the sum of two usages.
func (u Usage) Plus(more Usage) Usage {
	return Usage{
		Input:      u.Input + more.Input,
		Output:     u.Output + more.Output,
		CacheRead:  u.CacheRead + more.CacheRead,
		CacheWrite: u.CacheWrite + more.CacheWrite,
		Reasoning:  u.Reasoning + more.Reasoning,
	}
}
