package secret

import (
	"slices"
	"strings"
)

// index finds many strings in a text at once. A Bloom filter over each string's first eight bytes
// dismisses nearly every position, and a binary search settles the rest, so that thousands of
// tokens with one prefix (as JWTs have) cost little more than one.
type index struct {
	sorted  []string
	longest int
	initial [256]bool
	filter  [1 << 13]uint64
}

type span struct{ start, end int }

// slot returns the word and bits of the filter for a string of at least MinLength bytes.
func slot(s string) (word, bits uint64) {
	_ = s[7]
	h := uint64(s[0]) | uint64(s[1])<<8 | uint64(s[2])<<16 | uint64(s[3])<<24 |
		uint64(s[4])<<32 | uint64(s[5])<<40 | uint64(s[6])<<48 | uint64(s[7])<<56
	h *= 0x9e3779b97f4a7c15
	return h >> 51, 1<<(h>>45&63) | 1<<(h>>39&63)
}

func (x *index) mark(form string) {
	word, bits := slot(form)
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
		if word, bits := slot(s[i:]); x.filter[word]&bits != bits {
			continue
		}
		switch n, last := x.prefixOf(s[i:]), len(found)-1; {
		case n == 0:
		case last >= 0 && i < found[last].end:
			found[last].end = max(found[last].end, i+n)
		default:
			found = append(found, span{i, i + n})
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
		before, shared := x.sorted[at-1], 0
		for shared < len(before) && shared < len(s) && before[shared] == s[shared] {
			shared++
		}
		s = s[:shared]
	}
	return 0
}

// unfinished returns where the longest suffix of s that is a proper prefix of a string starts.
func (x *index) unfinished(s string) int {
	for i := max(0, len(s)-x.longest+1); i < len(s); i++ {
		suffix := s[i:]
		if !x.initial[s[i]] {
			continue
		}
		if len(suffix) >= MinLength {
			if word, bits := slot(suffix); x.filter[word]&bits != bits {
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
