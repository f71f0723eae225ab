package openaichat

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/wire"
)

// callKey tells a turn's calls apart. Servers omit, repeat or change the index and the ID, so each of them is
// compared only where both sides have it.
type callKey struct {
	index string // as JSON
	id    string
}

func (k callKey) fits(other callKey) bool {
	return !wire.Differ(k.index, other.index) && !wire.Differ(k.id, other.id)
}

// fragment is one entry of a delta's tool_calls: a piece of a call, or a whole one.
type fragment struct {
	callKey
	name, arguments string
	extra           members
}

// read fills f from its JSON. It walks the members once, where looking up each by its path would scan them again.
func (f *fragment) read(raw gjson.Result) {
	for key, value := range raw.ForEach {
		switch key.Str {
		case "index":
			if value.Type == gjson.Number {
				f.index = value.Raw
			}
		case "id":
			f.id = value.Str
		case "function":
			f.readFunction(value)
		case "type":
		default:
			f.extra.keep(key.Str, value)
		}
	}
}

func (f *fragment) readFunction(function gjson.Result) {
	for key, value := range function.ForEach {
		switch key.Str {
		case "name":
			f.name = value.Str
		case "arguments":
			f.arguments = value.String() // the text of a string, or the JSON of an object
		}
	}
}

// call is what has come of one call so far.
type call struct {
	callKey
	list   int // the number of the list of fragments that opened it, from 1
	name   string
	pieces wire.Arguments
	extra  members
}

// calls joins a turn's fragments into calls.
type calls []call

// add takes the tool_calls of one delta, which is the list with the given number in its stream.
func (cs *calls) add(fragments []byte, list int, tools *model.Toolset) error {
	parsed := gjson.ParseBytes(fragments)
	if !parsed.IsArray() { // a fragment that is sent alone counts as a list of one
		return cs.addFragment(parsed, list, tools)
	}
	for _, raw := range parsed.ForEach {
		if err := cs.addFragment(raw, list, tools); err != nil {
			return err
		}
	}
	return nil
}

func (cs *calls) addFragment(raw gjson.Result, list int, tools *model.Toolset) error {
	var f fragment
	f.read(raw)
	c := cs.continued(&f, tools)
	if c != nil && c.startsOver(&f) {
		// This is a second call or a repeat of the first. That shows only once its arguments are whole, so it
		// is gathered as a new call, and addTo drops it if it is a repeat.
		f.index = cmp.Or(f.index, c.index)
		f.id = cmp.Or(f.id, c.id)
		c = nil
	}
	if c == nil {
		if len(*cs) == wire.MaxBlocks {
			return wire.TooManyBlocks()
		}
		*cs = append(*cs, call{callKey: f.callKey, list: list})
		c = &(*cs)[len(*cs)-1]
	}
	c.take(&f)
	return nil
}

func (c *call) take(f *fragment) {
	c.id = cmp.Or(c.id, f.id)
	if strings.HasPrefix(f.name, c.name) { // f has the first piece of the name, or repeats all of it so far
		c.name = f.name
	} else {
		c.name += f.name
	}
	c.pieces.Add(f.arguments)
	if f.extra != nil {
		c.extra.merge(f.extra)
	}
}

// continued returns the call that f belongs to, or nil if it opens one. The latest match wins.
func (cs calls) continued(f *fragment, tools *model.Toolset) *call {
	for i := range slices.Backward(cs) {
		c := &cs[i]
		switch {
		case !c.fits(f.callKey):
			continue
		case f.name == "" || c.name == "":
			return c
		case f.name != c.name && !c.nameGoesOn(f, tools):
			return nil
		}
		return c
	}
	if f.name != "" || f.arguments == "" {
		return nil
	}
	// Some servers give each piece a new ID, and some a new index.
	for i := range slices.Backward(cs) {
		c := &cs[i]
		if c.name != "" && (!wire.Differ(c.index, f.index) || !wire.Differ(c.id, f.id)) {
			if wire.OpensArguments(f.arguments) && c.pieces.Whole() {
				return nil
			}
			return c
		}
	}
	return nil
}

// startsOver reports whether f, which seems to continue c, begins a call anew. It does if it gives a name and
// opens arguments although those of c are already whole.
func (c *call) startsOver(f *fragment) bool {
	if f.name == "" || c.name == "" {
		return false
	}
	opens := f.arguments == "" || wire.OpensArguments(f.arguments) && !c.pieces.MayDouble(f.arguments)
	return opens && c.pieces.Whole()
}

// nameGoesOn reports whether the name in f is a further piece of c's name, and not another call's.
func (c *call) nameGoesOn(f *fragment, tools *model.Toolset) bool {
	return c.pieces.Empty() && (c.id != "" || !tools.Offers(c.name) || tools.Offers(c.name+f.name))
}

// addTo adds the calls to a turn, and returns them without those that only repeat another.
func (cs calls) addTo(turn *wire.Turn) (calls, error) {
	distinct := cs[:0]
	for _, c := range cs {
		arguments := c.pieces.String()
		if c.name == "" {
			// Arguments without a name are harmless only if they repeat those of an earlier call.
			repeats := func(earlier call) bool { return wire.SameArguments(arguments, earlier.pieces.String()) }
			if i := slices.IndexFunc(distinct, repeats); i >= 0 {
				distinct[i].extra.merge(c.extra)
			} else if arguments != "" { // another call may be incomplete without them
				return nil, wire.Fail(model.Transient, "the stream holds arguments that belong to no call")
			}
			continue
		}
		i, added, err := turn.Call(wire.StreamedCall{
			ID: c.id, Index: c.index, List: c.list, Name: c.name, Arguments: arguments,
		})
		switch {
		case err != nil:
			return nil, err
		case added:
			distinct = append(distinct, c)
		default:
			distinct[i].extra.merge(c.extra)
		}
	}
	return distinct, nil
}
