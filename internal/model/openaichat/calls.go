package openaichat

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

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
	return !differ(p.index, other.index) && !differ(p.id, other.id)
}

func differ(a, b string) bool { return a != "" && b != "" && a != b }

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
	name      string
	pieces    wire.Arguments
	arguments string // the pieces, once the turn has ended
	extra     members
}

// calls joins fragments into calls.
type calls []call

func (cs *calls) add(fragments []byte, tools *model.Toolset) error {
	for _, raw := range gjson.ParseBytes(fragments).Array() {
		f := readFragment(raw)
		c := cs.continued(f, tools)
		if c != nil && c.startsOver(f) { // another call, or a repeat, which only its end can show
			f.place, c = place{cmp.Or(f.index, c.index), cmp.Or(f.id, c.id)}, nil
		}
		if c == nil {
			if len(*cs) == wire.MaxBlocks {
				return wire.TooManyBlocks()
			}
			*cs = append(*cs, call{place: f.place})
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
		if c.name != "" && (!differ(c.index, f.index) || !differ(c.id, f.id)) {
			if wire.OpensArguments(f.arguments) && c.pieces.Whole() {
				return nil
			}
			return c
		}
	}
	return nil
}

// startsOver reports whether f names c again and begins its arguments anew, though they are whole.
func (c *call) startsOver(f fragment) bool {
	opens := f.arguments == "" || wire.OpensArguments(f.arguments) && !c.pieces.MayDouble(f.arguments)
	return f.name != "" && c.name != "" && opens && c.pieces.Whole()
}

// nameGoesOn reports whether the name in f is a further piece of c's name, and not another call's.
func (c *call) nameGoesOn(f fragment, tools *model.Toolset) bool {
	return c.pieces.Empty() && (c.id != "" || !tools.Offers(c.name) || tools.Offers(c.name+f.name))
}

// settle returns the calls that the model meant: each once, in its last form.
func (cs calls) settle() (calls, error) {
	settled := cs[:0]
	for _, c := range cs {
		c.arguments = c.pieces.String()
		i := slices.IndexFunc(settled, c.restates)
		switch {
		case i >= 0:
			if !wire.Extends(settled[i].arguments, c.arguments) {
				settled[i].arguments = c.arguments
			}
			settled[i].extra.merge(c.extra)
		case c.name != "":
			settled = append(settled, c)
		case c.arguments != "": // they may be what another call lacks
			return nil, wire.Fail(model.Transient, "the stream holds arguments that belong to no call")
		}
	}
	return settled, nil
}

// restates reports whether c is an earlier call over again. Where that is in doubt the answer is yes:
// the model sees which calls were made and can make another, but nobody can take one back.
func (c *call) restates(earlier call) bool {
	switch {
	case c.name == "":
		return wire.SameArguments(c.arguments, earlier.arguments)
	case c.name != earlier.name || !c.fits(earlier.place):
		return false
	case c.id != "" && earlier.id != "":
		return wire.Extends(c.arguments, earlier.arguments) || wire.Extends(earlier.arguments, c.arguments)
	}
	return wire.SameArguments(c.arguments, earlier.arguments) ||
		wire.SameArguments(c.arguments, "") || wire.SameArguments(earlier.arguments, "")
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
func (m members) write(j *wire.JSON) *wire.JSON {
	j.Next("{")
	for _, key := range slices.Sorted(maps.Keys(m)) {
		j.Next("").Str(key).Raw(":").Raw(m[key])
	}
	return j
}
