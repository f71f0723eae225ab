package queue

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/runnel-dev/runnel/internal/store"
)

// A collection deletes the plans that no run refers to. Only a run's log says which plan it has, so storing and
// deleting runs cost nothing for this, and the runs of every release count alike.
//
// Reading all logs is slow, but is seldom needed. A plan that is in use is pinned: see plans.go. For any other, a
// collection notes a recent run that refers to it, as its witness. Later ones only check that this is still there.

// collectionSlice is the most runs or plans that one operation of a collection handles.
const collectionSlice = 200

// planCollection is one collection in one partition. Its steps fail with ErrLost once a later one has begun.
type planCollection struct {
	p      *partition
	number int64

	doubtful  map[string]bool   // the hashes of the plans with no pin, and no witness so far
	witnesses map[string]string // the runs that have been found, by the hashes of their plans
}

// collectPlans deletes the unused plans that no worker has stored lately.
func (q *Queue) collectPlans(lately time.Duration) {
	for _, p := range q.partitions {
		err := (&planCollection{p: p}).run(lately)
		if err != nil && q.life.Err() == nil && !errors.Is(err, ErrUnavailable) && !errors.Is(err, ErrLost) {
			q.log.Error("deleting unused plans failed", "partition", p.index, "error", err)
		}
	}
}

func (c *planCollection) run(lately time.Duration) error {
	if err := c.findDoubtful(lately); err != nil || len(c.doubtful) == 0 {
		return err
	}
	if err := c.findUsers(); err != nil {
		return err
	}
	return c.settle()
}

// findDoubtful lets the old pins lapse, and notes the plans that then have neither a pin nor a witness.
func (c *planCollection) findDoubtful(lately time.Duration) error {
	c.doubtful = map[string]bool{}
	reply, err := c.p.runner.Call(c.p.life, "begin_plan_collection")
	reply.Scan(&c.number)
	for cursor := "0"; cursor != "" && err == nil; {
		reply, err = c.p.runner.Call(c.p.life, "find_doubtful_plans", c.number, cursor, lately.Milliseconds())
		var hashes []string
		reply.Scan(&cursor, &hashes)
		for _, hash := range hashes {
			c.doubtful[hash] = true
		}
	}
	return err
}

// findUsers reads the runs until every doubtful plan has a witness, or no run is left.
func (c *planCollection) findUsers() error {
	c.witnesses = map[string]string{}
	tenants, err := c.p.tenants()
	if err != nil {
		return err
	}
	for _, tenant := range tenants {
		if err := c.findUsersOf(tenant); err != nil {
			return err
		}
	}
	return nil
}

// findUsersOf goes through a tenant's runs from the newest. Each slice comes from the indexes of all states at one
// moment, so that no run is missed because it changes its state meanwhile.
func (c *planCollection) findUsersOf(tenant string) error {
	const afterEveryID = "~"
	states := store.ListOf(slices.Collect(maps.Keys(apiStates)))
	for before := afterEveryID; len(c.doubtful) > 0; {
		ids, err := c.p.callForList(c.p.life, "list_runs_of_states", tenant, states, before, collectionSlice)
		if err != nil || len(ids) == 0 {
			return err
		}
		slices.Sort(ids)
		slices.Reverse(ids)
		ids = ids[:min(len(ids), collectionSlice)]
		if err := c.findUsersAmong(ids); err != nil {
			return err
		}
		before = ids[len(ids)-1]
	}
	return nil
}

func (c *planCollection) findUsersAmong(ids []string) error {
	reply, err := c.p.runner.Call(c.p.life, "read_second_entries", store.ListOf(ids))
	if err != nil {
		return err
	}
	var runs store.Reply
	reply.Scan(&runs)
	for i := range runs {
		var id string
		var length int64
		var second []byte
		runs.Row(i).Scan(&id, &length, &second)
		hash, err := c.planOf(id, length, second)
		if err != nil {
			return err
		}
		if c.doubtful[hash] {
			delete(c.doubtful, hash)
			c.witnesses[hash] = id
		}
	}
	return nil
}

// planOf returns the hash of a run's plan, or "" if it has none. As a rule the second entry of its log names that,
// but a later one does in a retry, and in a run that was delayed before it started.
func (c *planCollection) planOf(id string, length int64, second []byte) (string, error) {
	entry, _ := DecodeEntry(id, 2, second) // if it is damaged, a later one may still name a plan
	if entry.GetPlan() != nil || length <= 2 {
		return string(entry.GetPlan()), nil
	}
	for read := int64(2); read < length; {
		page, _, err := c.p.readPage(c.p.life, "", id, read, false)
		if errors.Is(err, ErrUnavailable) || errors.Is(err, store.ErrScript) || errors.Is(err, context.Canceled) {
			return "", err
		}
		if err != nil || len(page.Entries) == 0 {
			return "", nil // the run has been deleted, or is too damaged to be read with any plan
		}
		for _, entry := range page.Entries {
			if entry.GetPlan() != nil {
				return string(entry.GetPlan()), nil
			}
		}
		read += int64(len(page.Entries))
	}
	return "", nil
}

// settle stores the witnesses, and deletes the plans that are still doubtful.
func (c *planCollection) settle() error {
	var findings store.List
	for hash, id := range c.witnesses {
		findings = append(findings, store.List{hash, id})
	}
	for hash := range c.doubtful {
		findings = append(findings, store.List{hash, ""})
	}
	for some := range slices.Chunk(findings, collectionSlice) {
		if _, err := c.p.runner.Call(c.p.life, "settle_plans", c.number, some); err != nil {
			return err
		}
	}
	return nil
}
