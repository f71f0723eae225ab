package excel

import (
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// maxElement bounds the XML and the text of one row, and the XML of one shared string.
const maxElement = 8 << 20

var errTooLarge = fmt.Errorf("a row is larger than %d MiB", maxElement>>20)

// elementReader fails once it has given more than maxElement bytes since taken was reset.
type elementReader struct {
	source io.Reader
	taken  int
}

func (e *elementReader) Read(p []byte) (int, error) {
	if e.taken > maxElement {
		return 0, errTooLarge
	}
	n, err := e.source.Read(p)
	e.taken += n
	return n, err
}

// explainXML words an error from reading a part, and passes nil on.
func explainXML(err error) error {
	if err == nil || errors.Is(err, errTooLarge) {
		return err
	}
	return damaged(err)
}

// eachElement calls visit at the start of each element of a part, but for those within one that visit has read.
func (a *archive) eachElement(
	ctx context.Context, name string, visit func(*xml.Decoder, xml.StartElement) error,
) error {
	part, err := a.open(name)
	if err != nil {
		return err
	}
	defer part.Close()
	bounded := &elementReader{source: part}
	decoder := xml.NewDecoder(bounded)
	for ctx.Err() == nil {
		bounded.taken = 0
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return explainXML(err)
		}
		if start, ok := token.(xml.StartElement); ok {
			if err := visit(decoder, start); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

// checkSharedStrings reads through the table of texts that cells refer to. excelize would not notice damage in it,
// and takes memory for each text, and for all of the longest.
func (a *archive) checkSharedStrings(ctx context.Context) error {
	if a.parts[sharedStringsPart] == nil {
		return nil
	}
	if err := a.checkSizes([]string{sharedStringsPart}); err != nil {
		return err
	}
	return a.eachElement(ctx, sharedStringsPart, func(decoder *xml.Decoder, start xml.StartElement) error {
		if start.Name.Local == "sst" {
			return nil
		}
		if start.Name.Local == "si" {
			a.sharedCount++
		}
		if a.sharedCount > maxSharedCount {
			return fmt.Errorf("the workbook has more than %d different texts; save it as CSV", maxSharedCount)
		}
		return explainXML(decoder.Skip())
	})
}

// hasSharedString reports whether the value of a cell is blank or the index of a shared string. excelize reads a
// cell with any other as blank.
func (a *archive) hasSharedString(value *string) bool {
	if value == nil || *value == "" {
		return true
	}
	index, err := strconv.Atoi(strings.TrimSpace(*value))
	return err == nil && index >= 0 && index < a.sharedCount
}
