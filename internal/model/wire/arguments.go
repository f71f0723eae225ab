package wire

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/internal/base/jsonvalue"
)

// Arguments joins the pieces of one call's arguments. Most servers send each byte once. Others send
// all that there is so far each time, start with a placeholder, or repeat a piece or the whole.
type Arguments struct {
	text []byte
	// cuts are where the pieces start, from the first that could be a new beginning. So a stream
	// without one is never looked at twice.
	cuts []int
}

// Add takes the next piece.
func (a *Arguments) Add(piece string) {
	if piece == "" {
		return
	}
	if len(a.cuts) > 0 || len(a.text) > 0 && (OpensArguments(piece) || piece == string(a.text)) {
		a.cuts = append(a.cuts, len(a.text))
	}
	a.text = append(a.text, piece...)
}

// OpensArguments reports whether a piece could be the first of a call's arguments.
func OpensArguments(piece string) bool {
	piece = strings.TrimLeft(piece, " \t\r\n")
	return strings.HasPrefix(piece, "{") || strings.HasPrefix(piece, `"{`)
}

// Empty reports whether no piece has come.
func (a *Arguments) Empty() bool { return len(a.text) == 0 }

// MayDouble reports whether piece is the latest over again, in a stream that has so far sent each twice.
func (a *Arguments) MayDouble(piece string) bool {
	n := len(a.cuts)
	return n > 0 && n%2 == 0 && 2*a.cuts[0] == a.cuts[1] && string(a.text[a.cuts[n-1]:]) == piece
}

// Whole reports whether the pieces so far make a JSON object.
func (a *Arguments) Whole() bool {
	return bytes.HasSuffix(bytes.TrimSpace(a.text), []byte("}")) && json.Valid([]byte(a.String()))
}

// String returns the arguments that the model wrote. Pieces that fit no known way of repeating are
// only joined, and so fail as JSON rather than run as a guess.
func (a *Arguments) String() string {
	if len(a.cuts) == 0 {
		return string(a.text)
	}
	if once, ok := a.withoutDoubles(); ok {
		return once
	}
	if json.Valid(a.text) {
		return string(a.text)
	}
	text, tries := string(a.text), 0
	for _, cut := range slices.Backward(a.cuts) {
		if !OpensArguments(text[cut:]) {
			continue
		}
		if json.Valid(a.text[cut:]) && a.leadsUpTo(cut) {
			return Unwrapped(text[cut:])
		}
		tries++
		if tries == maxBeginnings {
			break
		}
	}
	return text
}

// maxBeginnings bounds the search for the last new beginning, each step of which may read all the text.
const maxBeginnings = 128

// withoutDoubles reads a stream that sent every piece twice. Joined as they are, such pieces can make
// valid JSON with other values.
func (a *Arguments) withoutDoubles() (string, bool) {
	bounds := slices.Concat([]int{0}, a.cuts, []int{len(a.text)})
	if len(bounds)%2 == 0 {
		return "", false
	}
	var once []byte
	for i := 0; i+2 < len(bounds); i += 2 {
		piece := a.text[bounds[i]:bounds[i+1]]
		if !bytes.Equal(piece, a.text[bounds[i+1]:bounds[i+2]]) {
			return "", false
		}
		once = append(once, piece...)
	}
	return string(once), json.Valid(once)
}

// leadsUpTo reports whether all that came before a cut is earlier forms of what comes after it.
func (a *Arguments) leadsUpTo(cut int) bool {
	last := a.text[cut:]
	for at := 0; at < cut; {
		rest := a.text[at:cut]
		var value json.RawMessage
		if decoder := json.NewDecoder(bytes.NewReader(rest)); decoder.Decode(&value) == nil {
			if !extends(string(last), string(value)) {
				return false
			}
			at = cut - len(bytes.TrimSpace(rest[decoder.InputOffset():]))
			continue
		}
		shared := 0
		for shared < min(len(rest), len(last)) && rest[shared] == last[shared] {
			shared++
		}
		next, _ := slices.BinarySearch(a.cuts, at+shared+1)
		if next == 0 || a.cuts[next-1] <= at {
			return false
		}
		at = a.cuts[next-1]
	}
	return true
}

// Unwrapped returns the object that arguments hold as a JSON string, or else arguments.
func Unwrapped(arguments string) string {
	if inner := Unquote(Raw(arguments)); OpensArguments(inner) && json.Valid([]byte(inner)) {
		return inner
	}
	return arguments
}

// extends reports whether later has every member of earlier, with the same value.
func extends(later, earlier string) bool {
	if later == earlier || noArguments(earlier) {
		return true
	}
	all, some := readObject(later), readObject(earlier)
	if all == nil || some == nil {
		return false
	}
	for key, value := range some {
		if other, ok := all[key]; !ok || !jsonvalue.Equal(value, other) {
			return false
		}
	}
	return true
}

// SameArguments reports whether a and b differ at most in how they are written.
func SameArguments(a, b string) bool { return extends(a, b) && extends(b, a) }

// unsent reports whether a call came without even an empty object.
func unsent(arguments string) bool {
	arguments = strings.TrimSpace(arguments)
	return arguments == "" || arguments == "null"
}

func noArguments(arguments string) bool {
	return unsent(arguments) || strings.TrimSpace(arguments) == "{}"
}

func readObject(arguments string) map[string]any {
	value, ok := jsonvalue.Decode(Unwrapped(arguments))
	if !ok {
		return nil
	}
	object, _ := value.(map[string]any)
	return object
}
