package batchfile

import (
	"bytes"
	"strings"
)

// This file reads the first lines of a CSV file as candidates for its header, which also decides the separator.

// isBetterThan prefers the candidate that names the needed columns, and after that the one with more cells.
func (c candidate) isBetterThan(other candidate, needed []string) bool {
	if c.names(needed) != other.names(needed) {
		return c.names(needed)
	}
	return len(c.cells) > len(other.cells)
}

// readCandidate reads the line at the start of text with each possible separator, and returns the best result.
// A blank line has no cells.
func readCandidate(text []byte, line int, needed []string) candidate {
	best := candidate{row: row{line: line}, lines: 1}
	first, _, _ := bytes.Cut(text, []byte("\n"))
	if len(bytes.Trim(first, blank)) == 0 {
		return best
	}
	for _, separator := range ",;\t|" {
		// A title need not be valid CSV.
		found, _ := newRecordReader(&lineReader{source: bytes.NewReader(text)}, separator).read()
		c := newCandidate(line, found.cells)
		c.separator = separator
		c.lines += strings.Count(strings.Join(found.cells, ""), "\n")
		if len(found.cells) == 1 {
			c.separator = noSeparator
		}
		if c.isBetterThan(best, needed) {
			best = c
		}
	}
	return best
}

// readCandidates returns those of the first headerLines lines that are not blank.
func readCandidates(head []byte, needed []string) []candidate {
	var all []candidate
	for line := 1; line <= headerLines && len(head) > 0; {
		c := readCandidate(head, line, needed)
		if len(c.cells) > 0 {
			all = append(all, c)
		}
		line += c.lines
		for range c.lines {
			_, head, _ = bytes.Cut(head, []byte("\n"))
		}
	}
	return all
}
