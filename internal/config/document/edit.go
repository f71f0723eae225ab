package document

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// An edit changes the tree, which says what the file must mean afterwards, and the lines concerned,
// which keeps the rest of the file to the byte. Where whole lines cannot express the change, as in
// JSON or between braces, the tree is written out instead. Each edit uses its document up.

var errByHand = errors.New("this part of the file cannot be changed safely: edit it by hand")

// Insert returns the text with the entries of a map, or the items of a slice, added to the
// mapping or list at a path, which is made if need be. Struct fields that are zero are left out.
func (d *Document) Insert(path []string, more any) ([]byte, error) {
	addition := encode(reflect.ValueOf(more))
	lines := d.lines()
	target, indent, end, missing := d.descend(path, lines)
	for _, key := range slices.Backward(missing) {
		addition = &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{scalar("!!str", key), addition}}
	}
	switch {
	case target.ShortTag() == "!!null":
		target.Kind, target.Tag, target.Value = addition.Kind, "", ""
	case target.Kind != addition.Kind:
		return nil, errByHand
	case len(target.Content) == 0:
		target.Style = 0
	case target.Kind == yaml.MappingNode:
		indent = target.Content[0].Column - 1
	default:
		indent = target.Column - 1
	}
	target.Content = append(target.Content, addition.Content...)
	text, err := marshal(addition)
	if err != nil {
		return nil, err
	}
	var added []string
	for line := range strings.Lines(string(text)) {
		added = append(added, strings.Repeat(" ", max(indent, 0))+line)
	}
	return d.render(slices.Insert(lines, end, added...))
}

// Delete returns the text without the entry of a mapping that a path leads to.
func (d *Document) Delete(path []string) ([]byte, error) {
	lines := d.lines()
	value, _, end, missing := d.descend(path, lines)
	if len(missing) > 0 {
		return nil, errByHand
	}
	parent, _, _, _ := d.descend(path[:len(path)-1], lines)
	at := slices.Index(parent.Content, value) - 1
	start := min(max(parent.Content[at].Line-1, 0), end)
	parent.Content = slices.Delete(parent.Content, at, at+2)
	if len(parent.Content) == 0 && parent.Style == 0 && !d.JSON {
		parent.Kind, parent.Tag = yaml.ScalarNode, "!!null"
	}
	return d.render(slices.Delete(lines, start, end))
}

// DeleteItem returns the text without one item of the list that a path leads to.
func (d *Document) DeleteItem(path []string, index int) ([]byte, error) {
	lines := d.lines()
	list, _, end, missing := d.descend(path, lines)
	if len(missing) > 0 || list.Kind != yaml.SequenceNode || index >= len(list.Content) {
		return nil, errByHand
	}
	if index+1 < len(list.Content) {
		end = withoutTrailer(lines, min(end, list.Content[index+1].Line-1))
	}
	start := min(max(list.Content[index].Line-1, 0), end)
	list.Content = slices.Delete(list.Content, index, index+1)
	if len(list.Content) == 0 && list.Style == 0 && !d.JSON {
		list.Kind, list.Tag = yaml.ScalarNode, "!!null"
	}
	return d.render(slices.Delete(lines, start, end))
}

// withoutTrailer moves the end of a value before the comments and blank lines that trail it, which
// are about whatever comes next.
func withoutTrailer(lines []string, end int) int {
	for end > 0 && strings.IndexByte("#\n", strings.TrimLeft(lines[end-1], " \t")[0]) >= 0 {
		end--
	}
	return end
}

func (d *Document) lines() []string {
	text := string(d.Text)
	if text != "" && !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	return slices.Collect(strings.Lines(text))
}

// descend follows a path as far as it exists. It returns the value reached, the indentation for
// a first child of it, the number of its last line, and the rest of the path.
func (d *Document) descend(path, lines []string) (value *yaml.Node, indent, end int, missing []string) {
	value, end = d.Tree.Content[0], len(lines)
	for ; len(path) > 0 && value.Kind == yaml.MappingNode; path = path[1:] {
		at := 0
		for at < len(value.Content) && value.Content[at].Value != path[0] {
			at += 2
		}
		if at == len(value.Content) {
			break
		}
		if at+2 < len(value.Content) {
			end = min(end, value.Content[at+2].Line-1)
		}
		end = withoutTrailer(lines, end)
		value, indent = value.Content[at+1], value.Content[at].Column+1
	}
	return value, indent, end, path
}

// render returns the edited lines if they mean what the tree does, and otherwise the tree's text.
func (d *Document) render(lines []string) ([]byte, error) {
	clear(d.mappings)
	meant := d.Root().JSON()
	if d.JSON {
		var out bytes.Buffer
		err := json.Indent(&out, append(meant, '\n'), "", "  ")
		return out.Bytes(), err
	}
	faithful := func(text []byte) bool {
		edited, err := Parse(text, d.File)
		return err == nil && bytes.Equal(edited.Root().JSON(), meant)
	}
	if text := []byte(strings.Join(lines, "")); faithful(text) {
		return text, nil
	}
	if text, err := marshal(d.Tree); err == nil && faithful(text) {
		return text, nil
	}
	return nil, errByHand
}

func marshal(n *yaml.Node) ([]byte, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(n), encoder.Close())
	return out.Bytes(), err
}

// encode is the reverse of [Node.Decode].
func encode(v reflect.Value) *yaml.Node {
	n := &yaml.Node{Kind: yaml.MappingNode}
	switch {
	case v.Type() == rawType:
		if parsed, err := Parse(v.Bytes(), "value.json"); err == nil {
			return parsed.Tree.Content[0]
		}
		return scalar("!!str", string(v.Bytes()))
	case v.Type() == durationType:
		return scalar("!!str", time.Duration(v.Int()).String())
	case v.Kind() == reflect.Pointer:
		return encode(v.Elem())
	case v.Kind() == reflect.Struct:
		for name, field := range fields(v.Type()) {
			value := v.FieldByIndex(field.Index)
			if kind := value.Kind(); !value.IsZero() &&
				(kind != reflect.Map && kind != reflect.Slice || value.Len() > 0) {
				n.Content = append(n.Content, scalar("!!str", name), encode(value))
			}
		}
	case v.Kind() == reflect.Map:
		keys := v.MapKeys()
		slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
		for _, key := range keys {
			n.Content = append(n.Content, scalar("!!str", key.String()), encode(v.MapIndex(key)))
		}
	case v.Kind() == reflect.Slice:
		n.Kind = yaml.SequenceNode
		if v.Type().Elem().Kind() == reflect.String {
			n.Style = yaml.FlowStyle
		}
		for i := range v.Len() {
			n.Content = append(n.Content, encode(v.Index(i)))
		}
	case v.Kind() == reflect.String:
		return scalar("!!str", v.String())
	default:
		return scalar("", fmt.Sprint(v.Interface()))
	}
	return n
}

func scalar(tag, value string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: tag, Value: value}
}
