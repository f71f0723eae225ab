package wire

import (
	"bytes"
	"io"
	"os"
)

const (
	// largeBytes is the size above which a message is large. It then waits in a file until there is room for it.
	largeBytes = 256 << 10
	// edgeBytes is how much of each end of a large message is kept at hand, to find its ID.
	edgeBytes = 256
)

// spool takes one message as fast as a server writes it, and keeps at most largeBytes of it in memory. So a reply
// that must wait for memory holds up neither its server, which might give up, nor the replies behind it.
//
// If there is no disk to write to, the message stays in memory, since losing a result would be worse.
type spool struct {
	size       int64
	head, tail []byte
	// The message is the first inFile bytes of file, followed by rest. Nothing is kept of one that is too large.
	file     *os.File
	inFile   int64
	rest     []byte
	diskless bool
}

// Write never fails.
func (s *spool) Write(p []byte) (int, error) {
	s.size += int64(len(p))
	s.head = append(s.head, p[:min(len(p), edgeBytes-len(s.head))]...)
	s.tail = append(s.tail[max(0, len(s.tail)-edgeBytes):], p[max(0, len(p)-edgeBytes):]...)
	if s.isTooLarge() {
		s.discard()
		return len(p), nil
	}
	s.rest = append(s.rest, p...)
	if len(s.rest) > largeBytes && !s.diskless {
		s.diskless = s.spill() != nil
	}
	return len(p), nil
}

// spill moves what is in memory to the file.
func (s *spool) spill() error {
	if s.file == nil {
		file, err := os.CreateTemp("", "runnel-reply-")
		if err != nil {
			return err
		}
		s.file = file
		// Without a name, the file can be opened by no one else, and goes when it is closed or the process dies.
		if err := os.Remove(file.Name()); err != nil {
			return err
		}
	}
	if _, err := s.file.Write(s.rest); err != nil {
		return err
	}
	s.inFile += int64(len(s.rest))
	s.rest = s.rest[:0]
	return nil
}

// shelve gives up the spool's buffer, since thousands of whole messages may be waiting.
func (s *spool) shelve() {
	if s.file != nil && !s.diskless && s.spill() == nil {
		s.rest = nil
	}
}

func (s *spool) isLarge() bool    { return s.size > largeBytes }
func (s *spool) isTooLarge() bool { return s.size > maxMessageBytes }

// take returns the whole message, and empties the spool.
func (s *spool) take() ([]byte, error) {
	defer s.discard()
	switch {
	case s.isTooLarge():
		return nil, ErrTooLarge
	case s.inFile == 0:
		return s.rest, nil
	}
	message := make([]byte, s.size)
	_, err := io.ReadFull(io.MultiReader(io.NewSectionReader(s.file, 0, s.inFile), bytes.NewReader(s.rest)), message)
	return message, err
}

func (s *spool) discard() {
	if s.file != nil {
		_ = s.file.Close() // Nothing in it is needed any more.
	}
	s.file = nil
	s.rest = nil
}
