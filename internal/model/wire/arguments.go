package wire

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
)

// Arguments joins the pieces of one call's arguments. Most servers send each byte once. Others send
// all that there is so far each time, start with a placeholder, or repeat a piece or the whole.
type Arguments struct {
	text []byte
	// cuts are the offsets in text at which pieces start. They are recorded only once a piece has come that
	// might repeat or restart the arguments, so an ordinary stream has none and its pieces are simply joined.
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

// MayDouble reports whether piece repeats the latest piece, in a stream that seems to send every piece twice.
func (a *Arguments) MayDouble(piece string) bool {
	n := len(a.cuts)
	return n > 0 && n%2 == 0 && 2*a.cuts[0] == a.cuts[1] && string(a.text[a.cuts[n-1]:]) == piece
}

// Whole reports whether the pieces so far make a JSON object.
func (a *Arguments) Whole() bool {
	return bytes.HasSuffix(bytes.TrimSpace(a.text), []byte("}")) && json.Valid([]byte(a.String()))
}

// String returns the arguments that the model wrote. If the pieces fit no known way of repeating, they
// are only joined. The call then fails for its invalid JSON, which is safer than running it with a guess.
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
	// The server may have started over. Look for the last piece from which the rest is the whole arguments.
	text := string(a.text)
	tries := 0
	for _, cut := range slices.Backward(a.cuts) {
		if !OpensArguments(text[cut:]) {
			continue
		}
		if json.Valid(a.text[cut:]) && a.leadsUpTo(cut) {
			return unwrapped(text[cut:])
		}
		tries++
		if tries == maxBeginnings {
			break
		}
	}
	return text
}

// maxBeginnings bounds how many pieces String tries as the start of the arguments. Each try may read all the text.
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

// leadsUpTo reports whether the text before a cut consists only of earlier versions of the text after it. An
// earlier version is either a whole value that the last one extends, or an unfinished start of the last one.
func (a *Arguments) leadsUpTo(cut int) bool {
	last := a.text[cut:]
	for at := 0; at < cut; {
		rest := a.text[at:cut]
		var value json.RawMessage
		decoder := json.NewDecoder(bytes.NewReader(rest))
		if decoder.Decode(&value) == nil {
			if !extends(string(last), string(value)) {
				return false
			}
			at = cut - len(bytes.TrimSpace(rest[decoder.InputOffset():]))
			continue
		}
		// An unfinished start must end where a piece ends, so skip to the last cut within the shared bytes.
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
