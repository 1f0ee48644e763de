// Package access says which pools a user has, and which fields a viewer or an operator may see. Those are an allow-list, so a
// new field stays hidden until someone lists it.
package access

import (
	_ "embed"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

const api = "lockstep.v1"

//go:embed fields.txt
var table string

var shown = func() map[protoreflect.FullName]bool {
	all := map[protoreflect.FullName]bool{}
	for line := range strings.Lines(table) {
		if message, fields, found := strings.Cut(line, ":"); found && !strings.HasPrefix(line, "#") {
			for _, field := range strings.Fields(fields) {
				all[protoreflect.FullName(api+"."+message+"."+field)] = true
			}
		}
	}
	return all
}()

// ForViewer returns a response with only the fields that a viewer may see. It leaves the response itself as it is, since that
// may share messages with the mirror.
func ForViewer(resp proto.Message) proto.Message {
	if !hides(resp.ProtoReflect(), false) {
		return resp
	}
	resp = proto.Clone(resp)
	hides(resp.ProtoReflect(), true)
	return resp
}

// hides says whether a message has a field that is not shown, and with remove it clears all such fields.
func hides(m protoreflect.Message, remove bool) (found bool) {
	if m.Descriptor().ParentFile().Package() != api { // Times, durations, health and reflection.
		return false
	}
	m.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case !shown[field.FullName()], field.IsMap() && field.MapValue().Message() != nil:
			if found = true; remove {
				m.Clear(field)
			}
		case field.IsMap() || field.Message() == nil:
		case field.IsList():
			for i := range value.List().Len() {
				found = hides(value.List().Get(i).Message(), remove) || found
			}
		default:
			found = hides(value.Message(), remove) || found
		}
		return remove || !found
	})
	return found
}
