package queue

// This file is the arithmetic of an allotment: see allowances.go.

// roomNeed is one active batch in an allotment. Its sizes are in bytes.
type roomNeed struct {
	batchID    string
	wantsRoom  bool  // it has items to start
	inProgress int64 // how many items are running or suspended
	// reserved is kept for the items that have started. Nothing is taken off for what they have written so far,
	// which leaves a margin for items that are larger than expected.
	reserved int64

	itemSize int64 // what an item is expected to add
	isGuess  bool  // no item so far has been that large
	grown    int64 // what its ended items have added

	oldAllowance int64
	isUsedUp     bool // the old allowance lets no further item start
	wasShort     bool

	// divideRoom sets these.
	share   int64 // of the room that no started item needs; negative if they need more than there is
	isShort bool  // the batch is to say that it waits for room
}

func (n *roomNeed) allowance() int64 { return max(n.grown+n.reserved+n.share, 0) }

// hasNews reports whether the batch's record must be written. In a store with much room, it seldom must.
func (n *roomNeed) hasNews() bool {
	change := n.allowance() - n.oldAllowance
	return n.isShort != n.wasShort || max(change, -change) > max(n.share, 0)/16 || n.isUsedUp && change > 0
}

// divideRoom gives each batch its share of the room that items may still add to the store.
func divideRoom(room int64, needs []*roomNeed) {
	free := room
	var wanting []*roomNeed
	for _, n := range needs {
		free -= n.reserved
		if n.wantsRoom {
			wanting = append(wanting, n)
		}
	}
	// An equal share may be less than an item. So a batch with none in progress first gets room for one, even if that
	// is more than is left. Otherwise an item that is expected to be large would never start.
	for _, n := range wanting {
		if n.inProgress == 0 && free > 0 {
			n.share = n.itemSize
			free -= n.itemSize
		}
	}
	for _, n := range wanting {
		switch {
		case free > 0:
			n.share += free / int64(len(wanting))
		case n.share == 0:
			n.share = free
		}
		// A batch is short from when it can start nothing, for as long as it uses all that it gets. That leaves out
		// one that is held back only by a guess.
		isHeldBack := n.share < n.itemSize || n.wasShort && n.isUsedUp
		isOnlyCautious := n.isGuess && n.inProgress > 0 && room > 0
		n.isShort = isHeldBack && !isOnlyCautious
	}
}
