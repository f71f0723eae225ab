package providers

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/model/wire"
)

// CheckExtra reports why extra cannot be a request's Extra at this provider.
func (c Config) CheckExtra(extra []byte) error {
	fields := gjson.ParseBytes(extra)
	if !fields.IsObject() {
		return errors.New("expected a mapping of request fields")
	}
	reserved := strings.Fields(protocolNamed(c.Type).reservedFields)
	if c.IsCloud() {
		// The fields may be sent to any of the cloud's models, and so by any of its protocols.
		for _, r := range platforms[c.Type].routes {
			reserved = append(reserved, strings.Fields(protocolNamed(r.protocol).reservedFields)...)
		}
	}
	if found := findReserved(fields, "", reserved); found != nil {
		return fmt.Errorf("cannot set %s, which Runnel controls on %s", strings.Join(found, " or "), c.Type)
	}
	return nil
}

// findReserved returns the paths in fields that are reserved, or that would replace an object with reserved members.
func findReserved(fields gjson.Result, prefix string, reserved []string) (found []string) {
	for key, value := range fields.ForEach {
		path := prefix + key.Str
		isReserved := slices.ContainsFunc(reserved, func(field string) bool {
			return wire.FieldKey(field) == wire.FieldKey(path)
		})
		hasReserved := slices.ContainsFunc(reserved, func(field string) bool {
			return strings.HasPrefix(wire.FieldKey(field), wire.FieldKey(path)+".")
		})
		if isReserved || hasReserved && !value.IsObject() {
			found = append(found, path)
		} else if hasReserved {
			found = append(found, findReserved(value, path+".", reserved)...)
		}
	}
	return found
}
