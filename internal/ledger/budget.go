package ledger

import (
	"math"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Account is whom a monthly budget is for: one end user of a tenant or, without a user, the whole tenant.
type Account struct{ Tenant, User string }

// Spent is what counts against a budget.
type Spent struct {
	Tokens int64 // input and output together
	Cost   int64 // in billionths of a US dollar
}

// Add adds to what has been spent. A sum that would overflow stays at the largest integer.
func (s *Spent) Add(more Spent) {
	s.Tokens += min(more.Tokens, math.MaxInt64-s.Tokens)
	s.Cost += min(more.Cost, math.MaxInt64-s.Cost)
}

// Spent returns the part of the counts that budgets limit.
func (c *Counts) Spent() Spent { return Spent{Tokens: c[InputTokens] + c[OutputTokens], Cost: c[Cost]} }

// Limit is the most that an account may spend in a month. Zero is no limit.
type Limit struct {
	Tokens  int64
	CostUSD float64
}

// ReachedBy reports whether the tokens or the money have been used up.
func (l Limit) ReachedBy(spent Spent) bool {
	return l.Tokens > 0 && spent.Tokens >= l.Tokens || l.CostUSD > 0 && float64(spent.Cost)/1e9 >= l.CostUSD
}

// Exceeds reports whether this limit allows more tokens or more money than another.
func (l Limit) Exceeds(other Limit) bool {
	return isHigher(l.Tokens, other.Tokens) || isHigher(l.CostUSD, other.CostUSD)
}

func isHigher[T int64 | float64](limit, other T) bool {
	return other > 0 && (limit == 0 || limit > other)
}

// Budgets has the monthly limits, by tenant.
type Budgets map[string]TenantBudget

// TenantBudget limits a tenant and its end users.
type TenantBudget struct {
	Total    Limit
	EachUser Limit            // for each user who is not in Users
	Users    map[string]Limit // by name
}

// Limit returns an account's limit.
func (b Budgets) Limit(account Account) Limit {
	tenant := b[account.Tenant]
	if account.User == "" {
		return tenant.Total
	}
	if limit, ok := tenant.Users[account.User]; ok {
		return limit
	}
	return tenant.EachUser
}

// Hold is why work waits: an account has reached a limit in a month. Redis keeps it as JSON, so its fields and
// theirs must keep their names.
type Hold struct {
	Account
	Month string
	Limit Limit
}

// Show returns the hold as clients see it.
func (h Hold) Show() *runnelv1.MonthlyBudget {
	limit := &runnelv1.Budget{Tokens: h.Limit.Tokens, CostUsd: h.Limit.CostUSD}
	return &runnelv1.MonthlyBudget{Tenant: h.Tenant, User: h.User, Month: h.Month, Limit: limit}
}

// Lifts reports whether the work under a hold should be tried again in a month. Spending only rises within a
// month, so that takes a later month or a higher limit.
func (b Budgets) Lifts(hold Hold, month string) bool {
	return month > hold.Month || b.Limit(hold.Account).Exceeds(hold.Limit)
}
