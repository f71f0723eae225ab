package service

// OpenCalls returns how many calls are open. It is no method, so that it is not taken for a use case.
func OpenCalls(s *Service) int { return len(s.open.list()) }
