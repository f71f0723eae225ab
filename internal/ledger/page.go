package ledger

import (
	"maps"
	"slices"
)

// Query asks for one page of sums.
type Query struct {
	FirstDay, LastDay string // both are included
	// Only usage with these counts. An empty one stands for any.
	Tenant, User, Agent, Model string

	GroupBy Grouping
	After   *Key // the last key of the page before, or nil for the first page
	Count   int  // the most rows; at least 1
}

// Grouping says which fields of a key tell one group from another. The others are empty in a group's key.
type Grouping struct{ Day, Tenant, User, Agent, Model bool }

// Covers reports whether any of a tenant's usage on a day can be on the page.
func (q Query) Covers(tenant, day string) bool {
	isOnEarlierPage := q.GroupBy.Day && q.After != nil && day < q.After.Day
	return q.FirstDay <= day && day <= q.LastDay && allows(q.Tenant, tenant) && !isOnEarlierPage
}

func allows(filter, value string) bool { return filter == "" || filter == value }

// Page adds up the rows of a query. However many groups there are, it holds at most twice as many as the query
// asks for. It is not safe for concurrent use.
type Page struct {
	query  Query
	groups map[Key]Counts
	// last, once the page has had too many groups, is the latest that can still be on it.
	last *Key
}

// NewPage returns an empty page.
func NewPage(query Query) *Page { return &Page{query: query, groups: map[Key]Counts{}} }

// Add counts a row of the ledger, if it matches the query.
func (p *Page) Add(row Row) {
	q := &p.query
	matches := allows(q.User, row.User) && allows(q.Agent, row.Agent) && allows(q.Model, row.Model)
	if !matches || !q.Covers(row.Tenant, row.Day) {
		return
	}
	row.Key = Key{
		Day:    keepIf(q.GroupBy.Day, row.Day),
		Tenant: keepIf(q.GroupBy.Tenant, row.Tenant),
		User:   keepIf(q.GroupBy.User, row.User),
		Agent:  keepIf(q.GroupBy.Agent, row.Agent),
		Model:  keepIf(q.GroupBy.Model, row.Model),
	}
	p.AddGroup(row)
}

func keepIf(wanted bool, value string) string {
	if wanted {
		return value
	}
	return ""
}

// AddGroup counts a row that has already been filtered and grouped as the query says.
func (p *Page) AddGroup(row Row) {
	isBefore := p.query.After != nil && row.Compare(*p.query.After) <= 0
	isBeyond := p.last != nil && row.Compare(*p.last) > 0
	if isBefore || isBeyond {
		return
	}
	sum := p.groups[row.Key]
	sum.Add(row.Counts)
	p.groups[row.Key] = sum
	if len(p.groups) > 2*p.query.Count {
		keys := slices.SortedFunc(maps.Keys(p.groups), Key.Compare)
		p.last = new(keys[p.query.Count-1])
		for _, key := range keys[p.query.Count:] {
			delete(p.groups, key)
		}
	}
}

// Rows returns the page's groups in order.
func (p *Page) Rows() []Row {
	keys := slices.SortedFunc(maps.Keys(p.groups), Key.Compare)
	rows := make([]Row, min(len(keys), p.query.Count))
	for i := range rows {
		rows[i] = Row{Key: keys[i], Counts: p.groups[keys[i]]}
	}
	return rows
}
