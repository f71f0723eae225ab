package chainfile

import (
	"time"

	"github.com/runnel-dev/runnel/internal/config/document"
)

// These types mirror a chain file. Where Contenox renamed a field, both names are here.

type chainFile struct {
	Schema      string          `yaml:"$schema"`
	ID          string          `yaml:"id"`
	Description string          `yaml:"description"`
	Debug       bool            `yaml:"debug"` // ignored, because every run is recorded
	TokenLimit  int             `yaml:"token_limit" min:"-Inf"`
	Tasks       []document.Node `yaml:"tasks"`
}

type taskFile struct {
	ID              string          `yaml:"id" required:"true"`
	Description     string          `yaml:"description"`
	Handler         string          `yaml:"handler" required:"true"`
	System          string          `yaml:"system_instruction"`
	Prompt          string          `yaml:"prompt_template"`
	InputVar        string          `yaml:"input_var"`
	InputMaxBytes   int             `yaml:"input_max_bytes"`
	Execute         executeFile     `yaml:"execute_config"`
	Hook            callFile        `yaml:"hook"`
	Tools           callFile        `yaml:"tools"`
	Output          string          `yaml:"output_template"`
	Print           string          `yaml:"print"`
	ValidConditions map[string]bool `yaml:"valid_conditions"`
	Timeout         string          `yaml:"timeout"`
	Retries         int             `yaml:"retry_on_failure"`
	Transition      struct {
		OnFailure string       `yaml:"on_failure"`
		Branches  []branchFile `yaml:"branches"`
	} `yaml:"transition"`
}

type executeFile struct {
	Model         string    `yaml:"model"`
	Models        []string  `yaml:"models"`
	Provider      string    `yaml:"provider"`
	Providers     []string  `yaml:"providers"`
	Temperature   *float64  `yaml:"temperature"`
	Hooks         []string  `yaml:"hooks"`
	Tools         []string  `yaml:"tools"`
	HideTools     []string  `yaml:"hide_tools"`
	HookPolicies  policies  `yaml:"hook_policies"`
	ToolsPolicies policies  `yaml:"tools_policies"`
	CallerTools   bool      `yaml:"pass_clients_tools"`
	Think         string    `yaml:"think"`
	Shift         bool      `yaml:"shift"`
	MaxTokens     string    `yaml:"max_tokens"`
	Retry         retryFile `yaml:"retry_policy"`
}

// policies holds, for each server, settings that only Contenox's own tools understand.
type policies map[string]map[string]document.Node

type retryFile struct {
	Attempts      int     `yaml:"max_attempts"`
	Backoff       string  `yaml:"initial_backoff"`
	MaxBackoff    string  `yaml:"max_backoff"`
	Jitter        float64 `yaml:"jitter" max:"1"` // ignored, because Runnel always adds jitter
	RateLimitWait string  `yaml:"rate_limit_min_wait"`
	FallbackModel string  `yaml:"fallback_model_id"`
	FallbackAfter int     `yaml:"fallback_after"`
}

type callFile struct {
	Server string            `yaml:"name"`
	Tool   string            `yaml:"tool_name"`
	Args   map[string]string `yaml:"args"`
}

func (c callFile) given() bool { return c.Server != "" || c.Tool != "" || len(c.Args) > 0 }

type branchFile struct {
	Operator string `yaml:"operator" required:"true"`
	When     string `yaml:"when"`
	Edge     string `yaml:"edge"`
	Goto     string `yaml:"goto"`
	Compose  struct {
		With     string `yaml:"with_var"`
		Strategy string `yaml:"strategy"`
	} `yaml:"compose"`
}

// duration reads a Go duration; an empty one is zero.
func duration(at document.Node, text string) time.Duration {
	if text == "" {
		return 0
	}
	d, err := document.ParseDuration(text)
	if err != nil {
		at.Errorf("%v", err)
	}
	return d
}

// retryDuration reads a duration of a retry policy, where Contenox also takes a bare number of nanoseconds.
func retryDuration(at document.Node, text string) time.Duration {
	if d, err := document.ParseDuration(text + "ns"); err == nil {
		return d
	}
	return duration(at, text)
}
