package secret

import (
	"slices"
	"strings"
)

// index finds many strings in a text at once. A Bloom filter over each string's first eight bytes
// dismisses nearly every position, and a binary search settles the rest, so that thousands of
// tokens with one prefix (as JWTs have) cost little more than one.
type index struct {
	sorted  []string        // the strings to find, each at least MinLength bytes long
	longest int             // the length of the longest
	initial [256]bool       // which bytes some string begins with
	filter  [1 << 13]uint64 // the Bloom filter
}

type span struct{ start, end int }

// filterBits hashes the first eight bytes of s. It returns the index of a word of the filter, and two bits in it.
func filterBits(s string) (word, bits uint64) {
	_ = s[7] // one bounds check, so that the compiler reads the eight bytes at once
	h := uint64(s[0]) | uint64(s[1])<<8 | uint64(s[2])<<16 | uint64(s[3])<<24 |
		uint64(s[4])<<32 | uint64(s[5])<<40 | uint64(s[6])<<48 | uint64(s[7])<<56
	h *= 0x9e3779b97f4a7c15 // a multiplicative hash, whose high bits are the best mixed
	return h >> 51, 1<<(h>>45&63) | 1<<(h>>39&63)
}

// mark adds a string to everything but the sorted list.
func (x *index) mark(form string) {
	word, bits := filterBits(form)
	x.filter[word] |= bits
	x.initial[form[0]] = true
	x.longest = max(x.longest, len(form))
}

func (x *index) insert(form string) {
	if at, present := slices.BinarySearch(x.sorted, form); !present {
		x.sorted = slices.Insert(x.sorted, at, form)
		x.mark(form)
	}
}

// reset makes the index find only these strings. It keeps and sorts the slice.
func (x *index) reset(forms []string) {
	slices.Sort(forms)
	*x = index{sorted: slices.Compact(forms)}
	for _, form := range x.sorted {
		x.mark(form)
	}
}

// find returns the parts of s that the strings cover, in order, with overlapping ones joined.
func (x *index) find(s string) []span {
	if len(x.sorted) == 0 {
		return nil
	}
	var found []span
	for i := 0; i+MinLength <= len(s); i++ {
		if !x.initial[s[i]] {
			continue
		}
		if word, bits := filterBits(s[i:]); x.filter[word]&bits != bits {
			continue
		}
		length := x.prefixOf(s[i:])
		if length == 0 {
			continue
		}
		if last := len(found) - 1; last >= 0 && i < found[last].end {
			found[last].end = max(found[last].end, i+length)
		} else {
			found = append(found, span{i, i + length})
		}
	}
	return found
}

// prefixOf returns the length of the longest string that s starts with, or 0.
func (x *index) prefixOf(s string) int {
	for len(s) >= MinLength {
		at, exact := slices.BinarySearch(x.sorted, s)
		if exact {
			return len(s)
		}
		if at == 0 {
			break
		}
		// Any prefix of s in the list is also a prefix of the string that sorts just before s.
		before := x.sorted[at-1]
		shared := 0
		for shared < len(before) && shared < len(s) && before[shared] == s[shared] {
			shared++
		}
		s = s[:shared]
	}
	return 0
}

// unfinished returns the first position from which the rest of s is the beginning of one of the strings, but not all
// of it. It returns len(s) if there is none.
func (x *index) unfinished(s string) int {
	for i := max(0, len(s)-x.longest+1); i < len(s); i++ {
		suffix := s[i:]
		if !x.initial[s[i]] {
			continue
		}
		if len(suffix) >= MinLength {
			if word, bits := filterBits(suffix); x.filter[word]&bits != bits {
				continue
			}
		}
		at, exact := slices.BinarySearch(x.sorted, suffix)
		if exact {
			at++
		}
		if at < len(x.sorted) && strings.HasPrefix(x.sorted[at], suffix) {
			return i
		}
	}
	return len(s)
}
