package document

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

func (d *Document) parseJSON() error {
	if len(bytes.TrimSpace(d.Text)) == 0 {
		d.Tree = wrap(&yaml.Node{Kind: yaml.MappingNode})
		return nil
	}
	var syntax *json.SyntaxError
	if err := json.Unmarshal(d.Text, new(json.RawMessage)); errors.As(err, &syntax) {
		return d.fatal(bytes.Count(d.Text[:max(syntax.Offset-1, 0)], []byte("\n"))+1, "invalid JSON: "+err.Error())
	}
	decoder := json.NewDecoder(bytes.NewReader(d.Text))
	decoder.UseNumber()
	d.Tree = &yaml.Node{Kind: yaml.DocumentNode}
	open := []*yaml.Node{d.Tree}
	line, counted := 1, int64(0)
	for {
		token, err := decoder.Token()
		if err != nil { // the text is valid, so this is its end
			return nil
		}
		line += bytes.Count(d.Text[counted:decoder.InputOffset()], []byte("\n"))
		counted = decoder.InputOffset()
		n := &yaml.Node{Kind: yaml.ScalarNode, Line: line, Value: fmt.Sprint(token)}
		switch token := token.(type) { // a number needs no tag: YAML reads it as one too
		case string:
			n.Tag = "!!str"
		case bool:
			n.Tag = "!!bool"
		case nil:
			n.Tag, n.Value = "!!null", "null"
		case json.Delim:
			switch token {
			case '{':
				n.Kind = yaml.MappingNode
			case '[':
				n.Kind = yaml.SequenceNode
			default:
				open = open[:len(open)-1]
				continue
			}
		}
		parent := open[len(open)-1]
		parent.Content = append(parent.Content, n)
		if n.Kind != yaml.ScalarNode {
			open = append(open, n)
		}
	}
}

// JSON returns the value as compact JSON, with keys in order and numbers as they were written.
func (n Node) JSON() json.RawMessage { return n.appendJSON(nil) }

func (n Node) appendJSON(out []byte) []byte {
	switch {
	case !n.Present():
		return append(out, "null"...)
	case n.IsMapping():
		out = append(out, '{')
		for i, key := range n.Keys() {
			if i > 0 {
				out = append(out, ',')
			}
			out = n.Key(key).appendJSON(append(appendString(out, key), ':'))
		}
		return append(out, '}')
	case n.value.Kind == yaml.SequenceNode:
		out = append(out, '[')
		for i := range n.value.Content {
			if i > 0 {
				out = append(out, ',')
			}
			out = n.Index(i).appendJSON(out)
		}
		return append(out, ']')
	}
	switch text := n.value.Value; n.value.ShortTag() {
	case "!!bool":
		return strconv.AppendBool(out, strings.EqualFold(text, "true"))
	case "!!int", "!!float":
		if json.Valid([]byte(text)) {
			return append(out, text...)
		}
		// YAML has more ways to write numbers, and reads 010 as eight.
		if f, err := strconv.ParseFloat(text, 64); err == nil && strings.Contains(text, ".") && !math.IsInf(f, 0) {
			return strconv.AppendFloat(out, f, 'g', -1, 64)
		}
		if digits := strings.ReplaceAll(strings.TrimPrefix(text, "+"), "_", ""); json.Valid([]byte(digits)) {
			return append(out, digits...)
		}
		n.Errorf("JSON has no such number: write it in plain decimal, or quote it if it is text")
		return append(out, "null"...)
	}
	text, _ := n.text()
	return appendString(out, text)
}

func appendString(out []byte, s string) []byte {
	buffer := bytes.NewBuffer(out)
	encoder := json.NewEncoder(buffer)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(s) // a string always encodes
	return buffer.Bytes()[:buffer.Len()-1]
}

// SourceJSON is [Node.JSON] without expansion, and without reporting anything.
func (n Node) SourceJSON() json.RawMessage {
	n.doc = newDocument(n.doc.File)
	return n.JSON()
}
