package cli

// maxPageSize is the most items that are requested at once.
const maxPageSize = 500

// pageFunc fetches one page of a list. It returns the token of the next page, which is empty after the last.
type pageFunc[T any] func(size int32, token string) (items []T, next string, err error)

// visitPages calls visit for the first limit items of a list, or for all of them if limit is 0.
// It reports whether the list has more items than were visited.
func visitPages[T any](limit uint, fetch pageFunc[T], visit func(T) error) (more bool, err error) {
	var visited uint
	var token string
	for {
		size := uint(maxPageSize)
		if limit > 0 {
			size = min(size, limit-visited+1) // the extra item shows whether there are more
		}
		items, next, err := fetch(int32(size), token)
		if err != nil {
			return false, err
		}
		for _, item := range items {
			if limit > 0 && visited == limit {
				return true, nil
			}
			if err := visit(item); err != nil {
				return false, err
			}
			visited++
		}
		if next == "" {
			return false, nil
		}
		token = next
	}
}

// listing says how to print a list: as a table, or as one line of JSON for each item.
type listing[T any] struct {
	asJSON   bool
	limit    uint   // 0 prints all
	ifEmpty  string // the notice that takes the place of a table without rows
	headings []any
	row      func(T) []any
}

func (l listing[T]) printPages(inv *invocation, fetch pageFunc[T]) error {
	table := inv.stdout.NewTable(l.headings...)
	rows := 0
	more, err := visitPages(l.limit, fetch, func(item T) error {
		if l.asJSON {
			return inv.printJSON(item)
		}
		rows++
		table.Row(l.row(item)...)
		return nil
	})
	if rows > 0 {
		_ = table.Flush() // stdout remembers a failure, and report checks it
	} else if err == nil && !l.asJSON {
		inv.notice("%s", l.ifEmpty)
	}
	if more {
		inv.notice("There are more than these %d; --limit 0 prints all.", l.limit)
	}
	return err
}

func (l listing[T]) print(inv *invocation, items []T) error {
	return l.printPages(inv, func(int32, string) ([]T, string, error) { return items, "", nil })
}
