package bundle

import (
	"regexp"

	"google.golang.org/protobuf/reflect/protoreflect"
)

const leftOut = "[left out]"

// outputStart matches what the daemon writes just before it quotes a hook, a host's tool, or kernel arguments. Of a hook
// that did not simply exit, the cause goes too, as its end cannot be told.
var outputStart = regexp.MustCompile(`\b(?:drain|pre-reboot|health|undrain)\.d/.*?: (?:(?:exit status \d+|signal: [^:;]+|stopped before it finished)(?:: )?)?` +
	`|\b(?:exit status \d+|signal: [^:;]+|context (?:canceled|deadline exceeded)): |than the planned ones \(missing: `)

// cut ends a message where such output begins. Output can look like anything, so whatever follows it has to go too.
func cut(message string) string {
	if at := outputStart.FindStringIndex(message); at != nil && at[1] < len(message) {
		kept := message[:at[1]]
		if kept[len(kept)-1] != ' ' {
			kept += " "
		}
		return kept + leftOut
	}
	return message
}

// redact cuts every string of a response, so that a field which is added later is covered too. Maps hold only labels.
func redact(m protoreflect.Message) {
	m.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.IsMap():
		case field.IsList():
			for i := range value.List().Len() {
				value.List().Set(i, redacted(field, value.List().Get(i)))
			}
		default:
			m.Set(field, redacted(field, value))
		}
		return true
	})
}

func redacted(field protoreflect.FieldDescriptor, value protoreflect.Value) protoreflect.Value {
	switch field.Kind() {
	case protoreflect.StringKind:
		return protoreflect.ValueOfString(cut(value.String()))
	case protoreflect.MessageKind:
		redact(value.Message())
	}
	return value
}
