// Package secret removes known secrets from text, JSON and logs.
package secret

import (
	"encoding/json"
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

	// Transient values are kept in two generations, each of which ends at either bound.
	generationValues = 8192
	generationBytes  = 8 << 20
)

// Redactor replaces the secrets that it was given. It is safe for concurrent use. A nil Redactor
// knows no secret, and only repairs UTF-8.
type Redactor struct {
	mu          sync.RWMutex
	index       index
	lasting     []string            // forms
	recent, old map[string][]string // a transient value's forms
	recentBytes int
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
		r.old, r.recent, r.recentBytes = r.recent, map[string][]string{}, 0
		kept := append([]string(nil), r.lasting...)
		for _, forms := range r.old {
			kept = append(kept, forms...)
		}
		r.index.reset(kept)
	}
	r.recent[value] = added
	for _, form := range added {
		r.recentBytes += len(form)
		r.index.insert(form)
	}
}

// String repairs invalid UTF-8 and replaces each secret by [Mask]. Valid JSON stays valid.
// With nothing to change it returns s and does not allocate.
func (r *Redactor) String(s string) string {
	s, _ = r.clean(s)
	return s
}

// Bytes is [Redactor.String] for bytes. It never changes b, and returns b itself if it is clean.
func (r *Redactor) Bytes(b []byte) []byte {
	// The view does not outlive this call, and nothing writes through it.
	if s, changed := r.clean(unsafe.String(unsafe.SliceData(b), len(b))); changed {
		return []byte(s)
	}
	return b
}

// Holdback returns how many bytes at the end of streamed text must wait for the next piece: the
// longest suffix that is a proper prefix of a secret. If that suffix starts inside a whole secret,
// all of that secret waits too, so that what comes before can be redacted by itself.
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

func (r *Redactor) clean(s string) (_ string, changed bool) {
	if !utf8.ValidString(s) {
		s, changed = repair(s), true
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

func repair(s string) string { return strings.ToValidUTF8(s, string(utf8.RuneError)) }
