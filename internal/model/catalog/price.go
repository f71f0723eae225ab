package catalog

import "github.com/runnel-dev/runnel/internal/model"

// Rates are in US dollars per million tokens.
type Rates struct {
	Input      float64 `json:"in"`
	Output     float64 `json:"out"`
	CacheRead  float64 `json:"read"`
	CacheWrite float64 `json:"write"`
}

// Price is what a model costs.
type Price struct {
	Rates
	// Long replaces Rates for all the tokens of a call whose input has more than Above tokens.
	Long  *Rates `json:"long,omitempty"`
	Above int64  `json:"above,omitempty"`
	// Tiers multiply the cost of a call that asks for a service tier, such as flex or priority.
	Tiers map[string]float64 `json:"tiers,omitempty"`
}

// Cost returns what one call cost, in US dollars. Without a price it is 0.
func (p *Price) Cost(used model.Usage, tier string) float64 {
	if p == nil {
		return 0
	}
	rates := &p.Rates
	if p.Long != nil && used.Input > p.Above {
		rates = p.Long
	}
	uncached := used.Input - used.CacheRead - used.CacheWrite
	cost := float64(uncached)*rates.Input + float64(used.Output)*rates.Output +
		float64(used.CacheRead)*rates.CacheRead + float64(used.CacheWrite)*rates.CacheWrite
	if factor, ok := p.Tiers[tier]; ok {
		cost *= factor
	}
	return cost / 1e6
}
