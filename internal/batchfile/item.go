package batchfile

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// item turns the row with a given number, counting from 1, into an item.
func (in *Input) item(r row, number int64) (*runnelv1.BatchItem, error) {
	opts := in.opts
	if err := r.lacks(opts.needed()); err != nil {
		return nil, err
	}
	item := &runnelv1.BatchItem{CustomId: r.id(number), Input: r.text(inputKey)}
	if opts.Template != nil {
		prompt, err := opts.Template.render(r)
		if err != nil {
			return nil, err
		}
		item.Input = prompt
	}
	if len(opts.Variables) > 0 {
		item.Variables = map[string]string{}
		for _, name := range opts.Variables {
			item.Variables[name] = r.text(name)
		}
	}
	// The results carry the input anyway, so the metadata need not.
	item.MetadataJson = r.metadata(opts.Template != nil)

	if len(opts.AttachColumns) == 0 && r.isBlankUnder(opts.prompted()) {
		return nil, mistakef(r.line, "there is nothing under %s, so the row has no prompt",
			strings.Join(opts.prompted(), " or "))
	}
	if err := checkLimits(r.line, item); err != nil {
		return nil, err
	}
	if len(opts.AttachColumns) > 0 {
		if err := in.attach(item, r, number); err != nil {
			return nil, err
		}
		if proto.Size(item) > maxItemSize {
			return nil, mistakef(r.line, "with its files, the row is over the limit of 16 MiB")
		}
	}
	if owner := in.ids.claim(item.GetCustomId(), r.line); owner != r.line {
		return nil, mistakef(r.line, "the custom_id %q is already on %s %d", item.GetCustomId(), in.unit(), owner)
	}
	return item, nil
}

func checkLimits(line int, item *runnelv1.BatchItem) error {
	variableBytes := 0
	for name, value := range item.GetVariables() {
		variableBytes += len(name) + len(value)
	}
	switch {
	case !isName(item.GetCustomId()):
		return mistakef(line, "the custom_id %.40q must be at most %d bytes, without control characters",
			item.GetCustomId(), maxID)
	case len(item.GetInput()) > maxText:
		return promptTooLong(line, int64(len(item.GetInput())))
	case len(item.GetMetadataJson()) > maxText:
		return mistakef(line, "the other columns are %d bytes, over the limit of 1 MiB", len(item.GetMetadataJson()))
	case variableBytes > maxValues:
		return mistakef(line, "the variables are %d bytes, over the limit of 512 KiB", variableBytes)
	}
	return nil
}

func promptTooLong(line int, size int64) error {
	return mistakef(line, "the prompt is %d bytes, over the limit of 1 MiB", size)
}

// isName reports whether the server takes a text as an ID or as a file's name.
func isName(text string) bool {
	return len(text) <= maxID && utf8.ValidString(text) && !strings.ContainsFunc(text, unicode.IsControl)
}

// failedItem returns the item that keeps the place of a row with a mistake, and as much of the row as fits. Its ID
// may be another row's.
func failedItem(r row, number int64, mistake *Mistake) *runnelv1.BatchItem {
	item := &runnelv1.BatchItem{CustomId: r.id(number), Error: strings.ToValidUTF8(mistake.Error(), "\uFFFD")}
	if !isName(item.GetCustomId()) {
		item.CustomId = strconv.FormatInt(number, 10)
	}
	if metadata := r.metadata(true); len(metadata) <= maxText {
		item.MetadataJson = metadata
	}
	return item
}

// id returns the custom_id of the row with a given number.
func (r row) id(number int64) string {
	if id := strings.TrimSpace(r.text("custom_id")); id != "" {
		return id
	}
	return strconv.FormatInt(number, 10)
}

func (r row) isBlankUnder(columns []string) bool {
	return !slices.ContainsFunc(columns, func(name string) bool { return strings.TrimSpace(r.text(name)) != "" })
}

// metadata returns the row's cells but for its ID as a JSON object, or "" if there are none.
func (r row) metadata(withInput bool) string {
	kept := slices.DeleteFunc(slices.Clone(r.cells), func(c cell) bool {
		return c.key == idKey || c.key == inputKey && !withInput
	})
	if len(kept) == 0 {
		return ""
	}
	var object bytes.Buffer
	appendObject(&object, kept)
	return object.String()
}

// idSet holds the line of each custom_id. It goes by a short hash, so that a million long IDs take little memory.
type idSet map[[12]byte]int32

// claim gives an ID to a line unless another has it, and returns the line that has it. So a second reading of a file
// gets the same answers as the first.
func (s idSet) claim(id string, line int) (owner int) {
	sum := sha256.Sum256([]byte(id))
	key := [12]byte(sum[:])
	if s[key] == 0 {
		s[key] = int32(line)
	}
	return int(s[key])
}

// claimLike gives a line the ID if that is free, and else one such as "a7 (line 9)".
func (s idSet) claimLike(id string, line int, unit string) string {
	const kept = maxID/utf8.UTFMax - 10 // characters, which leaves room for what follows them
	claimed := id
	for try := 1; s.claim(claimed, line) != line; try++ {
		claimed = fmt.Sprintf("%.*s (%s %d)", kept, id, unit, line)
		if try > 1 {
			claimed += fmt.Sprint(" ", try)
		}
	}
	return claimed
}
