package cli

import "github.com/spf13/cobra"

const (
	defaultLimit = 50
	maxPage      = 500
)

func limitFlag(cmd *cobra.Command, initial uint) *uint {
	return cmd.Flags().Uint("limit", initial, "print at most this many; 0 is all")
}

// each visits up to limit items, or all if it is 0, of a list that comes in pages.
func each[T any](
	limit uint, page func(size int32, token string) ([]T, string, error), visit func(T) error,
) (more bool, err error) {
	for token, seen := "", uint(0); ; {
		size := uint(maxPage)
		if limit > 0 {
			size = min(size, limit-seen+1) // one more tells whether there are more
		}
		items, next, err := page(int32(size), token)
		if err != nil {
			return false, err
		}
		for _, item := range items {
			if limit > 0 && seen == limit {
				return true, nil
			}
			if err := visit(item); err != nil {
				return false, err
			}
			seen++
		}
		token = next
		if token == "" {
			return false, nil
		}
	}
}

// listing prints items as a table, or as lines of JSON.
type listing[T any] struct {
	JSON     bool
	Limit    uint
	Empty    string // said in place of a table without rows
	Headings []any
	Row      func(T) []any
}

func (l listing[T]) printPages(page func(size int32, token string) ([]T, string, error)) error {
	rows, t := 0, newTable(l.Headings...)
	more, err := each(l.Limit, page, func(item T) error {
		if l.JSON {
			return printJSON(item)
		}
		rows++
		t.Row(l.Row(item)...)
		return nil
	})
	if rows > 0 {
		_ = t.Flush() // stdout remembers a failure
	} else if err == nil && !l.JSON {
		notice("%s", l.Empty)
	}
	if more {
		notice("There are more than these %d; --limit 0 prints all.", l.Limit)
	}
	return err
}

func (l listing[T]) print(items []T) error {
	return l.printPages(func(int32, string) ([]T, string, error) { return items, "", nil })
}
