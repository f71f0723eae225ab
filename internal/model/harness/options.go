package harness

import (
	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/model/providers"
)

// Options configure a [Pool].
type Options struct {
	// MaxProcesses is how many engines may be open at once. It must be at least 1.
	MaxProcesses int
	// BatchShare is the fraction of MaxProcesses that the items of batches may take. They always get one place.
	BatchShare float64
	// Commands names the program for a kind of harness. By default it is the kind's name, looked up on PATH.
	Commands map[string]string
	// Providers holds, by name, the providers that the agents' models refer to.
	Providers map[string]providers.Config
	// Agents are the agents that use a harness. [Check] reports their problems in this order.
	Agents []Agent
}

// Agent is what [Check] needs to know of an agent that uses a harness. Models are written as provider/model.
type Agent struct {
	Name    string
	Harness agent.Harness
	Model   string   // the default model
	Models  []string // every model that a run may use, the default included
}
