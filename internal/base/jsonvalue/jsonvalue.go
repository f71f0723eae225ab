// Package jsonvalue compares JSON by what it says, and not by how it is written.
package jsonvalue

import (
	"encoding/json"
	"maps"
	"math/big"
	"slices"
	"strings"
)

// Decode reads a text that is one JSON value, and keeps the digits of its numbers.
func Decode(text string) (value any, ok bool) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		return nil, false
	}
	return value, strings.TrimSpace(text[decoder.InputOffset():]) == ""
}

// Equal reports whether two results of [Decode] are the same value.
func Equal(a, b any) bool {
	switch a := a.(type) {
	case map[string]any:
		b, ok := b.(map[string]any)
		return ok && maps.EqualFunc(a, b, Equal)
	case []any:
		b, ok := b.([]any)
		return ok && slices.EqualFunc(a, b, Equal)
	case json.Number:
		b, ok := b.(json.Number)
		return ok && sameNumber(string(a), string(b))
	}
	return a == b
}

// sameNumber compares two JSON numbers by value, so that 5 equals 5.0. It uses far more precision than a float64, so
// that a large ID does not equal its rounded form. Very long numbers are compared as text.
func sameNumber(a, b string) bool {
	const maxDigits, bits = 100, 512
	if a == b || max(len(a), len(b)) > maxDigits {
		return a == b
	}
	x, okX := new(big.Float).SetPrec(bits).SetString(a)
	y, okY := new(big.Float).SetPrec(bits).SetString(b)
	return okX && okY && x.Cmp(y) == 0
}
