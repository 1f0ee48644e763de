package fleet

import (
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// fill sets every field that the proto has, and one that it does not.
func fill(m protoreflect.Message) {
	for i := range m.Descriptor().Fields().Len() {
		field := m.Descriptor().Fields().Get(i)
		switch {
		case field.IsMap():
			entries := m.Mutable(field).Map()
			entries.Set(protoreflect.ValueOfString("key").MapKey(), entries.NewValue())
		case field.IsList():
			m.Mutable(field).List().Append(m.Mutable(field).List().NewElement())
		case field.Message() != nil:
			fill(m.Mutable(field).Message())
		default:
			m.Set(field, map[protoreflect.Kind]protoreflect.Value{
				protoreflect.StringKind: protoreflect.ValueOfString(string(field.Name())),
				protoreflect.BytesKind:  protoreflect.ValueOfBytes([]byte{1}),
				protoreflect.BoolKind:   protoreflect.ValueOfBool(true),
				protoreflect.EnumKind:   protoreflect.ValueOfEnum(1),
				protoreflect.Int32Kind:  protoreflect.ValueOfInt32(1),
				protoreflect.Int64Kind:  protoreflect.ValueOfInt64(1),
			}[field.Kind()])
		}
	}
	m.SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 999, protowire.VarintType), 1))
}

func TestADraftHasEveryFieldAndEventsOfItsOwn(t *testing.T) {
	n := &Node{Node: &record.Node{}}
	fill(n.ProtoReflect())
	n.Attempt.Events = append(make([]*record.Event, 0, 8), n.Attempt.Events...)
	a, b := n.Draft(), n.Draft()
	if !proto.Equal(a, n.Node) {
		t.Fatalf("got %v\nwant %v", a, n.Node)
	}
	a.Attempt.Events = append(a.Attempt.Events, &record.Event{Message: "a"})
	b.Attempt.Events = append(b.Attempt.Events, &record.Event{Message: "b"})
	if got := LastEvent(a.GetAttempt()).GetMessage(); got != "a" || len(n.GetAttempt().GetEvents()) != 1 {
		t.Errorf("the draft's last event is %q, and the record has %d", got, len(n.GetAttempt().GetEvents()))
	}
}
