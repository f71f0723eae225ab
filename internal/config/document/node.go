package document

import (
	"slices"
	"strconv"

	"go.yaml.in/yaml/v3"
)

// Node is a place in a document, whether or not a value is there. An absent one has the line of
// its nearest present parent.
type Node struct {
	doc   *Document
	value *yaml.Node
	line  int
	keys  []string // what Path returns
	path  string   // identifies the place within the document
	label string   // the path as messages show it
	named bool     // the label ends in a name given by Named
}

// at returns the same place with a value, which may be nil. An alias is replaced by what it stands for.
func (n Node) at(value *yaml.Node, line int) Node {
	n.value = value
	if value != nil {
		n.line = max(line, 1)
		if value.Alias != nil {
			n.value = value.Alias
		}
	}
	return n
}

// Present reports whether there is a value other than null.
func (n Node) Present() bool {
	return n.value != nil && (n.value.Kind != yaml.ScalarNode || n.value.ShortTag() != "!!null")
}

// Written reports whether the file has this place at all, if only with null in it.
func (n Node) Written() bool { return n.value != nil }

// IsMapping reports whether the value has keys.
func (n Node) IsMapping() bool { return n.value != nil && n.value.Kind == yaml.MappingNode }

// Source returns a single value as it was written, before any expansion.
func (n Node) Source() string {
	if !n.Present() || n.value.Kind != yaml.ScalarNode {
		return ""
	}
	return n.value.Value
}

// Path returns the keys that lead here, without the indexes of lists.
func (n Node) Path() []string { return n.keys }

// Named returns the same place under another name in messages.
func (n Node) Named(label string) Node {
	n.label = label
	n.named = true
	return n
}

// Key returns the place of a key in a mapping.
func (n Node) Key(key string) Node {
	entry := n.mapping().entries[key]
	child := n.at(entry.value, entry.line)
	child.keys = append(slices.Clip(n.keys), key)
	child.path += "." + strconv.Quote(key)
	switch {
	case n.named:
		child.label += ": "
	case n.label != "":
		child.label += "."
	}
	child.label += shown(key)
	child.named = false
	return child
}

// Keys returns a mapping's keys in the order of the file.
func (n Node) Keys() []string { return n.mapping().keys }

// Index returns the place of an item in a list.
func (n Node) Index(i int) Node {
	child := n.at(nil, 0)
	if n.value != nil && n.value.Kind == yaml.SequenceNode && i < len(n.value.Content) {
		child = n.at(n.value.Content[i], n.value.Content[i].Line)
	}
	index := "[" + strconv.Itoa(i) + "]"
	child.path += index
	child.label += index
	child.named = false
	return child
}

// mapping is the index of a YAML mapping's keys.
type mapping struct {
	keys    []string
	entries map[string]entry
}

type entry struct {
	value *yaml.Node
	line  int
}

// mapping returns the index of the value's keys, which includes those that YAML's "<<" merges in. The index is
// built at the first call, and that call reports any mistakes in the keys.
func (n Node) mapping() *mapping {
	if !n.IsMapping() {
		return &mapping{}
	}
	if m := n.doc.mappings[n.value]; m != nil {
		return m
	}
	m := &mapping{entries: map[string]entry{}}
	n.doc.mappings[n.value] = m
	var merged []*yaml.Node
	for pair := range slices.Chunk(n.value.Content, 2) {
		key, value := pair[0], pair[1]
		atKey := n.at(key, key.Line)
		first, repeated := m.entries[key.Value]
		switch {
		case key.Kind != yaml.ScalarNode:
			n.doc.report(atKey.Problem(`a key must be text: quote a value that starts with "{" or "["`))
		case key.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		case key.Tag == "!!merge":
			merged = append(merged, value)
		case repeated:
			n.doc.report(atKey.Problem("duplicate key %q, first on line %d", shown(key.Value), first.line))
		default:
			m.keys = append(m.keys, key.Value)
			m.entries[key.Value] = entry{value, key.Line}
		}
	}
	for _, value := range merged {
		source := n.at(value, value.Line)
		if !source.IsMapping() {
			n.doc.report(source.Problem(`"<<" needs a mapping`))
		}
		for _, key := range source.Keys() {
			if _, set := m.entries[key]; !set {
				m.keys = append(m.keys, key)
				m.entries[key] = source.mapping().entries[key]
			}
		}
	}
	return m
}

// text returns a single value after expansion, or false if it could not be expanded.
func (n Node) text() (string, bool) {
	if n.doc.Expand == nil {
		return n.value.Value, true
	}
	text, ok := n.doc.Expand(n, n.value.Value)
	if !ok {
		n.markFailed()
	}
	return text, ok
}
