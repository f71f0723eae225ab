package openaichat

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/model/wire"
)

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

// write starts an object with the members, and leaves it open.
func (m members) write(j *wire.JSON) *wire.JSON {
	j.Next("{")
	for _, key := range slices.Sorted(maps.Keys(m)) {
		j.Next("").Str(key).Raw(":").Raw(m[key])
	}
	return j
}

type call struct {
	index     string // as JSON; "" if the server sends none
	id, name  string
	arguments []byte
	extra     members
}

// calls joins fragments into calls.
type calls []call

func (cs *calls) add(fragments []byte) error {
	for _, fragment := range gjson.ParseBytes(fragments).Array() {
		f, arguments := readFragment(fragment)
		c := cs.continued(f, arguments)
		if c != nil && differ(c.name, f.name) {
			c.name += f.name
		}
		if c == nil {
			if len(*cs) == wire.MaxBlocks {
				return wire.TooManyBlocks()
			}
			*cs = append(*cs, f)
			c = &(*cs)[len(*cs)-1]
		}
		c.id, c.name = cmp.Or(c.id, f.id), cmp.Or(c.name, f.name)
		c.arguments = append(c.arguments, arguments...)
		if c.extra == nil {
			c.extra = f.extra
		}
		maps.Copy(c.extra, f.extra)
	}
	return nil
}

func readFragment(fragment gjson.Result) (f call, arguments string) {
	fragment.ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "index":
			if value.Type == gjson.Number {
				f.index = value.Raw
			}
		case "id":
			f.id = value.Str
		case "function":
			f.name = value.Get("name").Str
			arguments = value.Get("arguments").String() // a string's text, or the JSON of an object
		case "type":
		default:
			f.extra.keep(key.Str, value)
		}
		return true
	})
	return f, arguments
}

// continued returns the call that f belongs to, or nil if it opens one. Servers omit or repeat
// both indexes and IDs, so each counts only where it is given, and the latest match wins.
func (cs calls) continued(f call, arguments string) *call {
	for i := len(cs) - 1; i >= 0; i-- {
		c := &cs[i]
		if differ(c.index, f.index) || differ(c.id, f.id) {
			continue
		}
		startsOver := f.name != "" && strings.HasPrefix(arguments, "{") &&
			bytes.HasSuffix(c.arguments, []byte("}")) && json.Valid(c.arguments)
		nameGoesOn := c.id != "" && len(c.arguments) == 0 // a name, too, may come in pieces
		if differ(c.name, f.name) && !nameGoesOn || startsOver {
			return nil
		}
		return c
	}
	return nil
}

func differ(a, b string) bool { return a != "" && b != "" && a != b }

// details joins the fragments of OpenRouter's reasoning_details, whose signature comes last.
type details []detail

type detail struct {
	kind, index string
	textKey     string
	text        []byte
	rest        members
}

func (ds *details) add(fragments []byte) {
	for _, f := range gjson.ParseBytes(fragments).Array() {
		kind, index := f.Get("type").Str, f.Get("index").Raw
		if n := len(*ds); n == 0 || !(*ds)[n-1].takes(kind, index) {
			*ds = append(*ds, detail{kind: kind, index: index})
		}
		d := &(*ds)[len(*ds)-1]
		f.ForEach(func(key, value gjson.Result) bool {
			if (key.Str == "text" || key.Str == "summary") && value.Type == gjson.String {
				d.textKey, d.text = key.Str, append(d.text, value.Str...)
			} else {
				d.rest.keep(key.Str, value)
			}
			return true
		})
	}
}

// takes reports whether a fragment continues d. A signed or encrypted block is whole.
func (d *detail) takes(kind, index string) bool {
	return d.kind == kind && d.index == index && d.rest["data"] == "" && len(d.rest["signature"]) <= len(`""`)
}

func (ds details) write(j *wire.JSON) {
	j.Raw("[")
	for _, d := range ds {
		d.rest.write(j)
		if d.textKey != "" {
			j.Next("").Str(d.textKey).Raw(":").Str(string(d.text))
		}
		j.Raw("}")
	}
	j.Raw("]")
}
