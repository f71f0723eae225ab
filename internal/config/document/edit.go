package document

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"slices"

	"go.yaml.in/yaml/v3"
)

// An edit of a YAML file replaces only the lines that it concerns. Writing the whole tree out again would keep the
// comments, but it would drop every blank line, refold long texts and change the indentation.
//
// Each edit also makes its change in the tree. The tree then says what the file must mean, and an edit whose new
// text means anything else is refused. So a Document can be edited only once.
//
// A JSON file has no comments, and is written anew from the tree.

var errByHand = errors.New("this part of the file cannot be changed safely: edit it by hand")

// Insert returns the text with the entries of a map, or the items of a slice, added to the mapping or list at a
// path, which is made if need be. Struct fields that are zero are left out.
func (d *Document) Insert(path []string, more any) ([]byte, error) {
	route, missing := d.follow(path)
	addition := encode(reflect.ValueOf(more))
	for _, key := range slices.Backward(missing) {
		addition = &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{scalar("!!str", key), addition}}
	}
	target := route.last().value
	isNull := target.ShortTag() == "!!null"
	if !isNull && target.Kind != addition.Kind {
		return nil, errByHand
	}

	changeTree := func() {
		if len(target.Content) == 0 {
			// What was null, {} or [] is written over several lines from now on.
			*target = yaml.Node{Kind: addition.Kind, Anchor: target.Anchor, LineComment: target.LineComment}
		}
		target.Content = append(target.Content, addition.Content...)
	}
	return d.edit(route, changeTree, func(text lines) splice { return text.appendTo(route, addition) })
}

// Delete returns the text without the entry of a mapping that a path leads to.
func (d *Document) Delete(path []string) ([]byte, error) {
	route, missing := d.follow(path)
	if len(missing) > 0 || len(path) == 0 {
		return nil, errByHand
	}
	toMapping := route[:len(route)-1]
	mapping := toMapping.last().value
	at := slices.Index(mapping.Content, route.last().key)
	changeTree := func() { d.removeChildren(mapping, at, at+2) }
	return d.edit(toMapping, changeTree, func(text lines) splice { return text.removeEntry(route) })
}

// DeleteItem returns the text without one item of the list that a path leads to.
func (d *Document) DeleteItem(path []string, index int) ([]byte, error) {
	route, missing := d.follow(path)
	list := route.last().value
	if len(missing) > 0 || list.Kind != yaml.SequenceNode || index >= len(list.Content) {
		return nil, errByHand
	}
	changeTree := func() { d.removeChildren(list, index, index+1) }
	return d.edit(route, changeTree, func(text lines) splice { return text.removeItem(route, index) })
}

func (d *Document) removeChildren(parent *yaml.Node, from, to int) {
	parent.Content = slices.Delete(parent.Content, from, to)
	if len(parent.Content) == 0 && !d.JSON && parent.Style&yaml.FlowStyle == 0 {
		// A key that has no lines left under it is read as null.
		parent.Kind = yaml.ScalarNode
		parent.Tag = "!!null"
	}
}

// edit changes the mapping or list at the end of a route, and returns the file's new text. changeTree makes the
// change in the tree. changeLines gives the same change for a mapping or list whose children have lines of their own.
func (d *Document) edit(to route, changeTree func(), changeLines func(lines) splice) ([]byte, error) {
	if d.JSON {
		changeTree()
		var out bytes.Buffer
		err := json.Indent(&out, d.Root().SourceJSON(), "", "  ")
		out.WriteByte('\n')
		return bytes.ReplaceAll(out.Bytes(), []byte("\n"), []byte(d.newline())), err
	}

	// The lines are found first, because that goes by the tree as it was read.
	text := d.lines()
	var change splice
	if inline := to.upToInlineValue(); inline != nil {
		change = text.rewriteEntry(inline)
	} else {
		change = changeLines(text)
	}
	changeTree()
	edited, err := text.apply(change, d.newline())
	if err != nil {
		return nil, err
	}
	if !bytes.Equal(meaningOf(edited), d.Root().SourceJSON()) {
		return nil, errByHand
	}
	return edited, nil
}

// meaningOf returns the value of a YAML text in a form that can be compared, or nil if the text is invalid.
func meaningOf(text []byte) []byte {
	doc, err := Parse(text, "")
	if err != nil {
		return nil
	}
	return doc.Root().SourceJSON()
}

// step is a key of a mapping with its value. The first step of a route has the top-level value and no key.
type step struct {
	key, value *yaml.Node
	nextKey    *yaml.Node // nil for the mapping's last key
}

// route leads from the top of the tree down to one value.
type route []step

func (r route) last() step { return r[len(r)-1] }

// follow goes down a path as far as the file has it, and returns the keys that are left.
func (d *Document) follow(path []string) (r route, missing []string) {
	r = route{{value: d.Tree.Content[0]}}
	for i, key := range path {
		next, ok := findKey(r.last().value, key)
		if !ok {
			return r, path[i:]
		}
		r = append(r, next)
	}
	return r, nil
}

func findKey(mapping *yaml.Node, key string) (step, bool) {
	if mapping.Kind != yaml.MappingNode {
		return step{}, false
	}
	children := mapping.Content // keys and values by turns
	for i := 0; i < len(children); i += 2 {
		if children[i].Value != key {
			continue
		}
		found := step{key: children[i], value: children[i+1]}
		if i+2 < len(children) {
			found.nextKey = children[i+2]
		}
		return found, true
	}
	return step{}, false
}

// upToInlineValue returns the route as far as its first value that is written between braces or brackets, or as the
// word null. No line can be added to such a value or taken from it. It returns nil if there is no such value.
func (r route) upToInlineValue() route {
	for i, s := range r {
		spelledNull := s.value.ShortTag() == "!!null" && s.value.Value != ""
		if s.value.Style&yaml.FlowStyle != 0 || spelledNull {
			return r[:i+1]
		}
	}
	return nil
}
