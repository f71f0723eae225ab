package store

// Op is one use of an operation.
type Op struct {
	Name string
	// Args are strings, byte slices, numbers, bools (which arrive as "1" and "0") and Lists.
	Args []any
}

// NewOp returns an Op.
func NewOp(name string, args ...any) Op { return Op{Name: name, Args: args} }

// List is an argument that holds any number of values, which may be Lists too. Lua's stack has room
// for only a few thousand arguments, so the operation gets a handle: see lua/arguments.lua.
type List []any

// ListOf returns a List of the given values.
func ListOf[T any](values []T) List {
	list := make(List, len(values))
	for i, value := range values {
		list[i] = value
	}
	return list
}

// A command is EVALSHA, the hash, the number of keys, the two keys, and then what Lua sees as ARGV.
const (
	firstKeyPosition = 3
	firstArgPosition = 5
)

// countArgs returns how many values appendOps adds, if no List holds another.
func countArgs(ops []Op) int {
	count := 1
	for _, op := range ops {
		count += 2 + len(op.Args)
		for _, arg := range op.Args {
			if list, ok := arg.(List); ok {
				count += 1 + len(list)
			}
		}
	}
	return count
}

// appendOps lays operations out as lua/arguments.lua describes.
func (a *assembly) appendOps(command []any, ops []Op) []any {
	first := len(command)
	for _, op := range ops {
		name, known := a.names[op.Name]
		if !known {
			name = op.Name
		}
		command = append(command, name, len(op.Args))
		command = append(command, op.Args...)
	}
	command = append(command, "")

	// The command grows during this loop, which therefore reaches the lists within lists too.
	for i := first; i < len(command); i++ {
		list, ok := command[i].(List)
		switch {
		case !ok:
		case len(list) == 0:
			command[i] = ""
		default:
			command[i] = len(command) - firstArgPosition + 1 // Lua counts from 1
			command = append(command, len(list))
			command = append(command, list...)
		}
	}
	return command
}
