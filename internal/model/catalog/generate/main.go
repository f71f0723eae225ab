// Command generate prints the model table, given a wheel of LiteLLM. See package catalog.
package main

import (
	"archive/zip"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/model/catalog"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: generate litellm-VERSION.whl")
	}
	if err := run(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(path string) error {
	wheel, err := zip.OpenReader(path)
	if err != nil {
		return err
	}
	defer wheel.Close()
	source, err := fs.ReadFile(wheel, "litellm/model_prices_and_context_window_backup.json")
	if err != nil {
		return err
	}
	models := convert(gjson.ParseBytes(source))
	if len(models) == 0 {
		return errors.New("the wheel's table lists no model")
	}

	var lines []string // one for each model, so that a renewal reads well as a diff
	for _, key := range slices.Sorted(maps.Keys(models)) {
		row, err := json.Marshal(models[key])
		if err != nil {
			return err
		}
		lines = append(lines, fmt.Sprintf("%q:%s", key, row))
	}
	release := regexp.MustCompile(`\d[\d.]*\d`).FindString(filepath.Base(path))
	_, err = fmt.Printf("{\"date\":%q,\"source\":%q,\"models\":{\n%s\n}}\n",
		time.Now().UTC().Format(time.DateOnly), "LiteLLM "+release+", MIT licence", strings.Join(lines, ",\n"))
	return err
}

// services gives our name for each of the source's providers. Of two rows for one model, the one
// whose provider comes first counts.
var services = [][2]string{
	{"openai", "openai"}, {"anthropic", "anthropic"}, {"gemini", "gemini"}, {"openrouter", "openrouter"},
	{"deepseek", "deepseek"}, {"mistral", "mistral"}, {"groq", "groq"}, {"xai", "xai"},
	{"azure", "azure"}, {"azure_ai", "azure"}, {"vertex_ai", "vertex"},
	{"bedrock_converse", "bedrock"}, {"bedrock", "bedrock"}, {"bedrock_mantle", "bedrock"},
}

// notForAgents matches models for speech, music and the like, which the source also calls chat models.
var notForAgents = regexp.MustCompile(`audio|tts|lyria|robotics|realtime|guard-2|computer-use|container`)

func convert(source gjson.Result) map[string]catalog.Model {
	models := map[string]catalog.Model{}
	for _, pair := range services {
		theirs, ours := pair[0], pair[1]
		for key, row := range source.ForEach {
			provider, _, _ := strings.Cut(row.Get("litellm_provider").Str, "-")
			if mode := row.Get("mode").Str; provider != theirs || mode != "chat" && mode != "responses" {
				continue
			}
			name := strings.TrimPrefix(strings.TrimPrefix(strings.ToLower(key.Str), theirs+"/"), ours+"/")
			regional := strings.Contains(name, "/") && (ours == "azure" || ours == "bedrock")
			if _, taken := models[ours+"/"+name]; !taken && !regional && !notForAgents.MatchString(name) {
				models[ours+"/"+name] = readModel(ours, name, row)
			}
		}
	}
	return models
}
