package batchfile

import (
	"bufio"
	"os"
	"strconv"

	"google.golang.org/protobuf/proto"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// join passes visit the results of two batches that have the same custom_id, in the order of a. A result without a
// partner comes with nil, and those that only b has come last. Only the IDs of b are held in memory.
func join(a, b Results, visit func(a, b *runnelv1.BatchResult) error) error {
	file, err := TempFile()
	if err != nil {
		return err
	}
	defer file.Close()
	stored := &storedResults{file: file, offsets: []int64{0}, positions: map[string]int{}}
	if err := stored.fill(b); err != nil {
		return err
	}
	joined := make([]bool, len(stored.offsets)-1)
	err = a(func(result *runnelv1.BatchResult) error {
		position, ok := stored.positions[result.GetCustomId()]
		if !ok || joined[position] {
			return visit(result, nil)
		}
		joined[position] = true
		partner, err := stored.read(position)
		if err != nil {
			return err
		}
		return visit(result, partner)
	})
	if err != nil {
		return err
	}
	for position, isJoined := range joined {
		if isJoined {
			continue
		}
		result, err := stored.read(position)
		if err != nil {
			return err
		}
		if err := visit(nil, result); err != nil {
			return err
		}
	}
	return nil
}

// storedResults are a batch's results in a file.
type storedResults struct {
	file      *os.File
	offsets   []int64        // where each result starts, and then where the last one ends
	positions map[string]int // by custom_id
}

func (s *storedResults) fill(results Results) error {
	out := bufio.NewWriterSize(s.file, 64<<10)
	err := results(func(result *runnelv1.BatchResult) error {
		data, err := proto.Marshal(result)
		if err != nil {
			return err
		}
		position := len(s.offsets) - 1
		s.positions[result.GetCustomId()] = position
		s.offsets = append(s.offsets, s.offsets[position]+int64(len(data)))
		_, err = out.Write(data)
		return err
	})
	if err != nil {
		return err
	}
	return out.Flush()
}

func (s *storedResults) read(position int) (*runnelv1.BatchResult, error) {
	data := make([]byte, s.offsets[position+1]-s.offsets[position])
	if _, err := s.file.ReadAt(data, s.offsets[position]); err != nil {
		return nil, err
	}
	result := &runnelv1.BatchResult{}
	return result, proto.Unmarshal(data, result)
}

// joinedItem is one batch's half of a joined row.
type joinedItem struct {
	result  *runnelv1.BatchResult // nil if the batch lacks the row
	inputs  []cell
	correct *bool // nil if it does not count towards an accuracy
}

// isNumbered reports whether an item has the custom_id that it gets when its file names none.
func (item *joinedItem) isNumbered() bool {
	return item.result.GetCustomId() == strconv.FormatInt(item.result.GetIndex()+1, 10)
}

// haveOtherInputs reports whether two items seem to be different rows. Their prompts count only if they share no
// column, because trying another template on the same rows is what batches are compared for.
func haveOtherInputs(a, b *joinedItem, ignoredColumn string) bool {
	texts := make(map[string]string, len(a.inputs))
	for _, c := range a.inputs {
		texts[c.name] = c.text
	}
	shareColumn := false
	for _, c := range b.inputs {
		text, shared := texts[c.name]
		if !shared || keyOf(c.name) == keyOf(ignoredColumn) {
			continue
		}
		if text != c.text {
			return true
		}
		shareColumn = true
	}
	return !shareColumn && a.result.GetInput() != b.result.GetInput()
}
