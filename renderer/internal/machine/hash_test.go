package machine

import (
	"slices"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"

	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func TestCanonicalForm(t *testing.T) {
	spec := &lockstepv1.MachineSpec{
		Files:           []*lockstepv1.File{{Path: "/a", Mode: 0o644, Contents: &lockstepv1.Blob{Digest: "d", Size: 2}}},
		Units:           []*lockstepv1.Unit{{Name: "a.service", Enabled: new(false)}},
		KernelArguments: []string{"b", "a"},
	}
	const want = "file 2:/a\nmode 3:420\ncontents 3:d/2\nunit 9:a.service\nenabled 5:false\nkernel-argument 1:b\nkernel-argument 1:a\n"
	if got := string(describe(spec)); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

// Each field that the proto has, at any depth, is set alone. It must give a hash that no other field gives, and that
// differs from the hash with only its enclosing messages present.
func TestHashCoversEveryField(t *testing.T) {
	seen := map[string]string{}
	var walk func(protoreflect.MessageDescriptor, []protoreflect.FieldDescriptor, string)
	walk = func(message protoreflect.MessageDescriptor, above []protoreflect.FieldDescriptor, prefix string) {
		for i := range message.Fields().Len() {
			field := message.Fields().Get(i)
			name := prefix + string(field.Name())
			if name == "certificate_authorities" {
				continue // They are a copy of a part of first_boot, and are hashed with that.
			}
			if field.Message() != nil {
				walk(field.Message(), append(slices.Clone(above), field), name+".")
				continue
			}
			spec := &lockstepv1.MachineSpec{}
			holder := spec.ProtoReflect()
			for _, step := range above {
				if step.IsList() {
					holder = holder.Mutable(step).List().AppendMutable().Message()
				} else {
					holder = holder.Mutable(step).Message()
				}
			}
			without := Hash(spec)
			if field.IsList() {
				holder.Mutable(field).List().Append(sample(t, field))
			} else {
				holder.Set(field, sample(t, field))
			}
			with := Hash(spec)
			if with == without {
				t.Errorf("the hash does not cover %s", name)
			}
			if other, ok := seen[with]; ok {
				t.Errorf("the hash cannot tell %s from %s", name, other)
			}
			seen[with] = name
		}
	}
	walk((&lockstepv1.MachineSpec{}).ProtoReflect().Descriptor(), nil, "")
}

func sample(t *testing.T, field protoreflect.FieldDescriptor) protoreflect.Value {
	t.Helper()
	value, ok := map[protoreflect.Kind]protoreflect.Value{
		protoreflect.StringKind: protoreflect.ValueOfString("x"),
		protoreflect.BoolKind:   protoreflect.ValueOfBool(true),
		protoreflect.Uint32Kind: protoreflect.ValueOfUint32(1),
		protoreflect.EnumKind:   protoreflect.ValueOfEnum(1),
		protoreflect.Int64Kind:  protoreflect.ValueOfInt64(1),
	}[field.Kind()]
	if !ok {
		t.Fatalf("%s is of a kind that this test cannot set", field.FullName())
	}
	return value
}
