package document

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"go.yaml.in/yaml/v3"
)

// parseJSON builds the same kind of tree as YAML's parser does, so that the rest of the package has one form to read.
func (d *Document) parseJSON() error {
	if len(bytes.TrimSpace(d.Text)) == 0 {
		d.Tree = emptyTree()
		return nil
	}
	err := json.Unmarshal(d.Text, new(json.RawMessage))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return d.fatal(d.lineAt(int(syntax.Offset)-1), "invalid JSON: "+err.Error())
	}

	decoder := json.NewDecoder(bytes.NewReader(d.Text))
	decoder.UseNumber()
	d.Tree = &yaml.Node{Kind: yaml.DocumentNode}
	unclosed := []*yaml.Node{d.Tree} // the objects and arrays that the next token lies in, innermost last
	line := 1
	for {
		start := decoder.InputOffset()
		token, err := decoder.Token()
		if err != nil {
			return nil // the text is valid, so this is its end
		}
		line += bytes.Count(d.Text[start:decoder.InputOffset()], []byte("\n"))
		if token == json.Delim('}') || token == json.Delim(']') {
			unclosed = unclosed[:len(unclosed)-1]
			continue
		}
		node := nodeOf(token)
		node.Line = line
		parent := unclosed[len(unclosed)-1]
		parent.Content = append(parent.Content, node)
		if node.Kind != yaml.ScalarNode {
			unclosed = append(unclosed, node)
		}
	}
}

// nodeOf returns the node that a token of JSON stands for or opens.
func nodeOf(token json.Token) *yaml.Node {
	switch token := token.(type) {
	case json.Delim:
		if token == '{' {
			return &yaml.Node{Kind: yaml.MappingNode}
		}
		return &yaml.Node{Kind: yaml.SequenceNode}
	case string:
		return scalar("!!str", token)
	case nil:
		return scalar("!!null", "null")
	}
	return scalar("", fmt.Sprint(token)) // YAML knows a number or a boolean by its spelling, and needs no tag
}
