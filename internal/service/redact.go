package service

import "google.golang.org/protobuf/reflect/protoreflect"

// redact removes the operator's secrets from every string of a message, however deeply it is nested.
func (s *Service) redact(message protoreflect.Message) {
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.IsMap():
			entries := value.Map()
			entries.Range(func(key protoreflect.MapKey, item protoreflect.Value) bool {
				if clean, changed := s.redactValue(field.MapValue().Kind(), item); changed {
					entries.Set(key, clean)
				}
				return true
			})
		case field.IsList():
			list := value.List()
			for i := range list.Len() {
				if clean, changed := s.redactValue(field.Kind(), list.Get(i)); changed {
					list.Set(i, clean)
				}
			}
		default:
			if clean, changed := s.redactValue(field.Kind(), value); changed {
				message.Set(field, clean)
			}
		}
		return true
	})
}

// redactValue redacts a message in place. For a string that holds a secret, it returns the replacement.
func (s *Service) redactValue(kind protoreflect.Kind, value protoreflect.Value) (_ protoreflect.Value, changed bool) {
	switch kind {
	case protoreflect.MessageKind:
		s.redact(value.Message())
	case protoreflect.StringKind:
		clean := s.opts.Redactor.String(value.String())
		return protoreflect.ValueOfString(clean), clean != value.String()
	}
	return value, false
}
