package worker

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/catalog"
)

func TestEachRequestOfAHarnessStepIsPricedAndEstimatedAlone(t *testing.T) {
	t.Parallel()
	price := &catalog.Price{
		Rates: catalog.Rates{Input: 1e6, Output: 1e6},
		Long:  &catalog.Rates{Input: 2e6, Output: 2e6},
		Above: 100,
	}
	cost := func(used model.Usage) float64 { return price.Cost(used, "") }
	short := model.Receipt{Reported: model.Usage{Input: 60, Output: 5}, Whole: true}
	long := model.Receipt{Reported: model.Usage{Input: 110, Output: 5}, Whole: true}
	cutOff := model.Receipt{Written: 8, CutOff: true}
	var refused model.Receipt

	require.Equal(t, consumption{tokens: model.Usage{Input: 230, Output: 15}, usd: 65 + 65 + 2*115},
		consumptionOf(cost, 50, short, short, long, refused))
	require.Equal(t, consumption{
		tokens:          model.Usage{Input: 110, Output: 7},
		estimatedTokens: model.Usage{Input: 50, Output: 2},
		usd:             65 + 52,
		estimatedUSD:    52,
	}, consumptionOf(cost, 50, short, cutOff))
}
