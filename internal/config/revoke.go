package config

import "github.com/runnel-dev/runnel/internal/config/document"

// RevokeAPIKey removes an API key. The list stays when it is empty, and keeps authentication on.
func RevokeAPIKey(path, name string) error {
	return edit(path, func(doc *document.Document) ([]byte, error) {
		var keys []document.Node
		doc.Root().Key("auth").Key("api_keys").Decode(&keys)
		var names []string
		for i, key := range keys {
			if names = append(names, key.Key("name").Source()); names[i] == name {
				return doc.DeleteItem([]string{"auth", "api_keys"}, i)
			}
		}
		return nil, unknown("API key", name, names)
	})
}
