package openaichat

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/wire"
)

// place is what tells a turn's calls apart. Servers omit, repeat or change both parts, so each
// counts only where it is given.
type place struct {
	index string // as JSON
	id    string
}

func (p place) fits(other place) bool {
	return !wire.Differ(p.index, other.index) && !wire.Differ(p.id, other.id)
}

type fragment struct {
	place
	name, arguments string
	extra           members
}

func readFragment(raw gjson.Result) (f fragment) {
	raw.ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "index":
			if value.Type == gjson.Number {
				f.index = value.Raw
			}
		case "id":
			f.id = value.Str
		case "function":
			f.name = value.Get("name").Str
			f.arguments = value.Get("arguments").String() // a string's text, or the JSON of an object
		case "type":
		default:
			f.extra.keep(key.Str, value)
		}
		return true
	})
	return f
}

type call struct {
	place
	list   int // which of the stream's lists of fragments opened it, from 1
	name   string
	pieces wire.Arguments
	extra  members
}

// calls joins fragments into calls.
type calls []call

func (cs *calls) add(fragments []byte, list int, tools *model.Toolset) error {
	for _, raw := range gjson.ParseBytes(fragments).Array() {
		f := readFragment(raw)
		c := cs.continued(f, tools)
		if c != nil && c.startsOver(f, list) { // another call, or a repeat, which only its end can show
			f.place, c = place{cmp.Or(f.index, c.index), cmp.Or(f.id, c.id)}, nil
		}
		if c == nil {
			if len(*cs) == wire.MaxBlocks {
				return wire.TooManyBlocks()
			}
			*cs = append(*cs, call{place: f.place, list: list})
			c = &(*cs)[len(*cs)-1]
		}
		c.take(f)
	}
	return nil
}

func (c *call) take(f fragment) {
	c.id = cmp.Or(c.id, f.id)
	if strings.HasPrefix(f.name, c.name) { // the first piece, or all of the name so far
		c.name = f.name
	} else {
		c.name += f.name
	}
	c.pieces.Add(f.arguments)
	c.extra.merge(f.extra)
}

// continued returns the call that f belongs to, or nil if it opens one. The latest match wins.
func (cs calls) continued(f fragment, tools *model.Toolset) *call {
	for i := range slices.Backward(cs) {
		c := &cs[i]
		switch {
		case !c.fits(f.place):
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

// startsOver reports whether f names c again and begins its arguments anew, though they are whole.
// An earlier entry of f's own list is whole without any, if it has no ID that f could be continuing.
func (c *call) startsOver(f fragment, list int) bool {
	if f.name == "" || c.name == "" {
		return false
	}
	if c.list == list && c.id == "" && c.name == f.name && c.pieces.Empty() {
		return true
	}
	opens := f.arguments == "" || wire.OpensArguments(f.arguments) && !c.pieces.MayDouble(f.arguments)
	return opens && c.pieces.Whole()
}

// nameGoesOn reports whether the name in f is a further piece of c's name, and not another call's.
func (c *call) nameGoesOn(f fragment, tools *model.Toolset) bool {
	return c.pieces.Empty() && (c.id != "" || !tools.Offers(c.name) || tools.Offers(c.name+f.name))
}

// settle adds the calls to a turn, and returns those that the model meant: each once.
func (cs calls) settle(turn *wire.Turn) (calls, error) {
	settled := cs[:0]
	for _, c := range cs {
		arguments := c.pieces.String()
		if c.name == "" {
			repeats := func(earlier call) bool { return wire.SameArguments(arguments, earlier.pieces.String()) }
			if i := slices.IndexFunc(settled, repeats); i >= 0 {
				settled[i].extra.merge(c.extra)
			} else if arguments != "" { // they may be what another call lacks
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
			settled = append(settled, c)
		default:
			settled[i].extra.merge(c.extra)
		}
	}
	return settled, nil
}

// members are fields that we do not read, kept as they came: signatures travel in them.
type members map[string]string

func (m *members) keep(key string, value gjson.Result) {
	if value.Type == gjson.Null {
		return
	}
	if *m == nil {
		*m = members{}
	}
	(*m)[key] = value.Raw
}

func (m *members) merge(more members) {
	if *m == nil {
		*m = more
	}
	maps.Copy(*m, more)
}

// write starts an object with the members, and leaves it open.
func (m members) write(j *rawjson.Builder) *rawjson.Builder {
	j.Next("{")
	for _, key := range slices.Sorted(maps.Keys(m)) {
		j.Key(key).Raw(m[key])
	}
	return j
}
