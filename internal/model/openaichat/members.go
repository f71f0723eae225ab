package openaichat

import (
	"maps"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
)

// members are the members of an object that the adapter does not know, with their values as raw JSON. They are
// sent back to the server, because some hold signatures.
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

// write adds the members to the object that j is writing, in the order of their keys.
func (m members) write(j *rawjson.Builder) {
	for _, key := range slices.Sorted(maps.Keys(m)) {
		j.Key(key).Raw(m[key])
	}
}
