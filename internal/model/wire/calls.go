package wire

import (
	"cmp"
	"crypto/rand"
	"slices"

	"github.com/runnel-dev/runnel/internal/model"
)

// StreamedCall is a whole call as a stream gives it, which may repeat an earlier call. Servers omit or reuse
// IDs and indexes, so two calls are compared only by those that both have.
type StreamedCall struct {
	ID        string
	Index     string // its position in the turn, in the protocol's own terms
	List      int    // numbers the list of calls that it came in, from 1; 0 if it came in none
	Name      string // as the model named it
	Arguments string
}

// Call adds a call unless it restates an earlier one. It returns the position of the new or the earlier call,
// and whether it was added. It fails if the stream gives one call two different sets of arguments.
func (t *Turn) Call(c StreamedCall) (position int, added bool, err error) {
	if i := slices.IndexFunc(t.calls, c.restates); i >= 0 {
		t.calls[i].merge(c)
		return i, false, nil
	}
	if slices.ContainsFunc(t.calls, c.contradicts) {
		return 0, false, Fail(model.Transient, "the stream gives call %q twice, with different arguments", c.ID)
	}
	t.calls = append(t.calls, c)
	return len(t.calls) - 1, true, nil
}

// restates reports whether c repeats an earlier call, or is a fuller form of it. A doubtful case counts as a
// repeat, because the model can make a call that is missing, but a call that was made twice cannot be undone.
//
// Two calls of one tool in a turn make the number of calls below. Arguments are compared by value, so 10.50
// equals 10.5, and {} counts as no arguments.
//
//	They have                       Same arguments  Only one has any  Other arguments
//	different IDs                   two             two               two
//	one ID, different indexes       one             one               two
//	one ID, no index, one list      one             one               two
//	one ID, the same index or none  one             one               one if the later adds members, or else an error
//	no ID, different indexes        two             two               two
//	no ID, no index, one list       two             one               two
//	no ID, the same index or none   one             one               two
//
// There is an exception to "no ID, no index, one list". Two such entries whose arguments are missing or "" make
// one call, because package openaichat joins them as pieces of a call before they get here. Two with {} stay two.
//
// The same index does not prove that two calls are one: Ollama and some gateways give every call the index 0.
func (c StreamedCall) restates(earlier StreamedCall) bool {
	if c.Name != earlier.Name || Differ(c.ID, earlier.ID) {
		return false
	}
	otherIndex := Differ(c.Index, earlier.Index)
	oneList := c.inListWith(earlier)
	repeats := SameArguments(c.Arguments, earlier.Arguments)
	placeholder := noArguments(c.Arguments) != noArguments(earlier.Arguments)
	sameID := c.ID != "" && c.ID == earlier.ID
	switch {
	case sameID && (otherIndex || oneList):
		return repeats || placeholder
	case sameID:
		return placeholder || extends(c.Arguments, earlier.Arguments)
	case otherIndex:
		return false
	case oneList:
		return placeholder
	}
	return repeats || placeholder
}

// merge updates c from a later call that restates it.
func (c *StreamedCall) merge(later StreamedCall) {
	if noArguments(later.Arguments) && !noArguments(c.Arguments) {
		return // a placeholder says nothing new, and the call itself may follow it in the same list
	}
	c.List = later.List // any further entry of this list is then a different call
	if !extends(c.Arguments, later.Arguments) {
		c.Arguments = later.Arguments
		c.Index = cmp.Or(later.Index, c.Index) // a still fuller form would come where these arguments did
	}
}

// contradicts reports whether c has the ID, name and position of an earlier call that it does not restate.
// There is then no telling whether the model meant the first, the last or both.
func (c StreamedCall) contradicts(earlier StreamedCall) bool {
	if c.ID == "" || c.ID != earlier.ID || c.Name != earlier.Name {
		return false
	}
	if c.Index != "" && earlier.Index != "" {
		return c.Index == earlier.Index
	}
	return !c.inListWith(earlier)
}

// inListWith reports whether two calls are entries of one list and have no indexes. Entries with an index are
// told apart by that alone, because a server may put several fragments of one call into one list.
func (c StreamedCall) inListWith(other StreamedCall) bool {
	return c.Index == "" && other.Index == "" && c.List != 0 && c.List == other.List
}

// Differ reports whether two IDs or indexes are both given, and are not the same.
func Differ(a, b string) bool { return a != "" && b != "" && a != b }

// AddCalls adds the calls among a turn's blocks, and returns the blocks without those that restate a call.
// asCall returns false for a block of another kind.
func AddCalls[B any](t *Turn, blocks []B, asCall func(B) (StreamedCall, bool)) ([]B, error) {
	kept := blocks[:0]
	for _, block := range blocks {
		if c, ok := asCall(block); ok {
			_, added, err := t.Call(c)
			if err != nil {
				return nil, err
			}
			if !added {
				continue
			}
		}
		kept = append(kept, block)
	}
	return kept, nil
}

// finishedCalls returns the calls with their tools' real names, and fills in missing IDs and arguments.
func (t *Turn) finishedCalls() (calls []model.Call) {
	for _, c := range t.calls {
		if c.ID == "" {
			c.ID = "call_" + rand.Text()
		}
		if noArguments(c.Arguments) {
			c.Arguments = "{}"
		}
		calls = append(calls, model.Call{ID: c.ID, Name: t.Request.RealName(c.Name), Arguments: c.Arguments})
	}
	return calls
}
