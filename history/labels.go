package history

import (
	"encoding/json"
	"errors"
	"strconv"
)

const noLabels = "{}"

// labelText is a label as it is indexed. The quotes keep a key from running into its value.
func labelText(key, value string) string {
	return strconv.Quote(key) + value
}

// labelsJSON returns labels as a run's row holds them. They are escaped first, since Postgres refuses \u0000 too.
func labelsJSON(labels map[string]string) string {
	if len(labels) == 0 {
		return noLabels
	}
	encoded, _ := json.Marshal(mapLabels(labels, escape)) // strings always encode
	return string(encoded)
}

// storedLabels scans what labelsJSON returned.
type storedLabels map[string]string

func (l *storedLabels) Scan(value any) error {
	text, ok := value.(string)
	if !ok {
		return errors.New("labels are not text")
	}
	*l = nil
	if text == noLabels {
		return nil
	}
	var escaped map[string]string
	err := json.Unmarshal([]byte(text), &escaped)
	*l = mapLabels(escaped, unescape)
	return err
}

func mapLabels(labels map[string]string, change func(string) string) map[string]string {
	changed := make(map[string]string, len(labels))
	for key, value := range labels {
		changed[change(key)] = change(value)
	}
	return changed
}
