// Package secret removes known secrets from text, JSON and logs.
package secret

import (
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"
	"unsafe"
)

const (
	// Mask stands in for a secret.
	Mask = "[runnel:redacted]"
	// MinLength is the length of the shortest secret: shorter values occur in ordinary text.
	MinLength = 8

	// Transient values are kept in two generations. When the recent one reaches either of these bounds, it becomes
	// the old one, and the values of the previous old one are forgotten.
	generationValues = 8192
	generationBytes  = 8 << 20
)

// Redactor replaces the secrets that it was given. It is safe for concurrent use. A nil Redactor
// knows no secret, and only repairs UTF-8.
type Redactor struct {
	mu          sync.RWMutex        // guards all the fields
	index       index               // finds the forms of all the values
	lasting     []string            // the forms of the values from Add
	recent, old map[string][]string // the forms of each value from AddTransient, in two generations
	recentBytes int                 // the size of the forms in recent
}

// New returns a Redactor that knows the values.
func New(values ...string) *Redactor {
	r := &Redactor{}
	r.Add(values...)
	return r
}

// Add makes the values secrets for good. Nothing is removed on a reload, because a server that
// is still running may echo the old value.
func (r *Redactor) Add(values ...string) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	known := make(map[string]bool, len(r.lasting))
	for _, form := range r.lasting {
		known[form] = true
	}
	for _, value := range values {
		for _, form := range forms(value) {
			if !known[form] {
				known[form] = true
				r.lasting = append(r.lasting, form)
				r.index.insert(form)
			}
		}
	}
}

// AddTransient makes a token fetched at run time a secret until at least 8,192 other tokens, or
// 8 MiB of them, have followed it. Adding it again is cheap and renews it.
func (r *Redactor) AddTransient(value string) {
	if r == nil || len(value) < MinLength {
		return
	}
	r.mu.RLock()
	_, known := r.recent[value]
	r.mu.RUnlock()
	if known {
		return
	}
	added := forms(value)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.recent == nil || len(r.recent) >= generationValues || r.recentBytes >= generationBytes {
		r.startGeneration()
	}
	r.recent[value] = added
	for _, form := range added {
		r.recentBytes += len(form)
		r.index.insert(form)
	}
}

// startGeneration forgets the old generation of transient values and begins a new one. The mutex must be held.
func (r *Redactor) startGeneration() {
	r.old = r.recent
	r.recent = map[string][]string{}
	r.recentBytes = 0
	kept := slices.Clone(r.lasting)
	for _, forms := range r.old {
		kept = append(kept, forms...)
	}
	r.index.reset(kept)
}

// String repairs invalid UTF-8 and replaces each secret by [Mask]. Valid JSON stays valid.
// With nothing to change it returns s and does not allocate.
func (r *Redactor) String(s string) string {
	s, _ = r.clean(s)
	return s
}

// Bytes is [Redactor.String] for bytes. It never changes b, and returns b itself if it is clean.
func (r *Redactor) Bytes(b []byte) []byte {
	// Reading b as a string saves a copy. That is safe because the string does not outlive this call.
	view := unsafe.String(unsafe.SliceData(b), len(b))
	if s, changed := r.clean(view); changed {
		return []byte(s)
	}
	return b
}

// Holdback returns how many bytes at the end of streamed text must wait for the next piece, because they could be
// the beginning of a secret. If those bytes overlap a complete secret, all of that secret waits too, so that the text
// before them can be redacted by itself.
func (r *Redactor) Holdback(s string) int {
	if r == nil {
		return 0
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	cut := r.index.unfinished(s)
	if cut == len(s) {
		return 0
	}
	for _, found := range r.index.find(s) {
		if found.start < cut && cut < found.end {
			cut = found.start
		}
	}
	return len(s) - cut
}

// clean is [Redactor.String], and also reports whether it changed anything.
func (r *Redactor) clean(s string) (_ string, changed bool) {
	if !utf8.ValidString(s) {
		s = repair(s)
		changed = true
	}
	if r == nil || len(s) < MinLength {
		return s, changed
	}
	r.mu.RLock()
	found := r.index.find(s)
	r.mu.RUnlock()
	if found == nil {
		return s, changed
	}
	if json.Valid([]byte(s)) {
		return maskJSON(s, found), true
	}
	var out strings.Builder
	from := 0
	for _, secret := range found {
		out.WriteString(s[from:secret.start])
		out.WriteString(Mask)
		from = secret.end
	}
	out.WriteString(s[from:])
	return out.String(), true
}

// repair replaces invalid UTF-8, which protobuf strings may not hold.
func repair(s string) string { return strings.ToValidUTF8(s, string(utf8.RuneError)) }
