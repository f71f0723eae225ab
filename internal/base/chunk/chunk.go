// Package chunk groups the values of an upload into messages of a moderate size.
package chunk

// A chunk holds at most this many values and bytes, unless it is a single larger value.
const (
	maxValues = 500
	maxBytes  = 512 << 10
)

// Sender passes values on in chunks. The last value is always kept back until Finish, so an upload that is given up
// before then is never whole.
type Sender[T any] struct {
	send   func([]T) error
	values []T
	bytes  int
}

// NewSender returns a sender that calls send with each chunk, which send may keep.
func NewSender[T any](send func([]T) error) *Sender[T] { return &Sender[T]{send: send} }

// Add adds a value of the given size in bytes. It first sends the values before it, if it does not fit with them.
func (s *Sender[T]) Add(value T, size int) error {
	if len(s.values) == maxValues || len(s.values) > 0 && s.bytes+size > maxBytes {
		if err := s.send(s.values); err != nil {
			return err
		}
		s.values = nil
		s.bytes = 0
	}
	s.values = append(s.values, value)
	s.bytes += size
	return nil
}

// Finish sends the last chunk.
func (s *Sender[T]) Finish() error { return s.send(s.values) }
