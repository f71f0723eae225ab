package document

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// encode turns a Go value into the tree that [Node.Decode] would read it from.
func encode(v reflect.Value) *yaml.Node {
	switch v.Type() {
	case rawType:
		parsed, err := Parse(v.Bytes(), "value.json")
		if err != nil {
			return scalar("!!str", string(v.Bytes()))
		}
		return parsed.Tree.Content[0]
	case durationType:
		return scalar("!!str", time.Duration(v.Int()).String())
	}
	switch v.Kind() {
	case reflect.Pointer:
		return encode(v.Elem())
	case reflect.Struct:
		return encodeStruct(v)
	case reflect.Map:
		return encodeMap(v)
	case reflect.Slice:
		return encodeSlice(v)
	case reflect.String:
		return encodeString(v.String())
	}
	return scalar("", fmt.Sprint(v.Interface()))
}

// encodeString quotes a text that ends in a blank line. As a block after "|+", which is how YAML would write it, it
// would take in the blank lines that follow it in the file.
func encodeString(text string) *yaml.Node {
	node := scalar("!!str", text)
	if text == "\n" || strings.HasSuffix(text, "\n\n") {
		node.Style = yaml.DoubleQuotedStyle
	}
	return node
}

// encodeStruct leaves out the fields that are zero or empty.
func encodeStruct(v reflect.Value) *yaml.Node {
	node := &yaml.Node{Kind: yaml.MappingNode}
	for name, field := range fields(v.Type()) {
		value := v.FieldByIndex(field.Index)
		isCollection := value.Kind() == reflect.Map || value.Kind() == reflect.Slice
		if value.IsZero() || isCollection && value.Len() == 0 {
			continue
		}
		node.Content = append(node.Content, scalar("!!str", name), encode(value))
	}
	return node
}

func encodeMap(v reflect.Value) *yaml.Node {
	node := &yaml.Node{Kind: yaml.MappingNode}
	keys := v.MapKeys()
	slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
	for _, key := range keys {
		node.Content = append(node.Content, scalar("!!str", key.String()), encode(v.MapIndex(key)))
	}
	return node
}

// encodeSlice writes a list of strings on one line, between brackets.
func encodeSlice(v reflect.Value) *yaml.Node {
	node := &yaml.Node{Kind: yaml.SequenceNode}
	if v.Type().Elem().Kind() == reflect.String {
		node.Style = yaml.FlowStyle
	}
	for i := range v.Len() {
		node.Content = append(node.Content, encode(v.Index(i)))
	}
	return node
}

func scalar(tag, value string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: tag, Value: value}
}
