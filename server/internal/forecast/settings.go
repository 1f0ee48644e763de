package forecast

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/lockstep-fleet/lockstep/internal/disruption"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// details lists the values that differ, by name.
func details(before, after map[string]string) []*pb.Detail {
	var d pb.Difference
	for _, name := range union(before, after) {
		detail(&d, name, before[name], after[name])
	}
	return d.GetDetails()
}

// rules spells each rule of a policy, by what it is for.
func rules(policy *pb.DisruptionPolicy) map[string]string {
	all := map[string]string{"SSH keys and passwords": disruption.Spell(policy.GetSshKeys().GetActions())}
	for _, list := range [][]*pb.DisruptionRule{policy.GetFiles(), policy.GetUnits()} {
		for _, rule := range list {
			all[rule.GetMatch()] = disruption.Spell(rule.GetActions())
		}
	}
	return all
}

// settings spells each field of a pool that is set, by its path. It goes by reflection, so that no new field is missed.
func settings(spec *pb.PoolSpec) map[string]string {
	all := map[string]string{}
	flatten(all, "", spec.ProtoReflect())
	delete(all, "name")
	return all
}

func flatten(into map[string]string, prefix string, m protoreflect.Message) {
	m.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch name := prefix + field.JSONName(); {
		case field.IsMap():
			value.Map().Range(func(key protoreflect.MapKey, value protoreflect.Value) bool {
				into[name+"["+key.String()+"]"] = fmt.Sprintf("%q", value.String())
				return true
			})
		case field.IsList():
			for i := range value.List().Len() {
				spell(into, fmt.Sprintf("%s[%d]", name, i), field, value.List().Get(i))
			}
		default:
			spell(into, name, field, value)
		}
		return true
	})
}

func spell(into map[string]string, name string, field protoreflect.FieldDescriptor, value protoreflect.Value) {
	switch {
	case field.Enum() != nil:
		into[name] = value.String()
		if known := field.Enum().Values().ByNumber(value.Enum()); known != nil {
			word := string(known.Name())
			word = word[strings.LastIndexByte(word, '_')+1:]
			into[name] = word[:1] + strings.ToLower(word[1:])
		}
	case field.Message() == nil:
		into[name] = value.String()
	default:
		switch m := value.Message().Interface().(type) {
		case *durationpb.Duration:
			into[name] = m.AsDuration().String()
		case *pb.Amount:
			if into[name] = fmt.Sprint(m.GetValue()); m.GetPercent() {
				into[name] += "%"
			}
		default:
			flatten(into, name+".", value.Message())
		}
	}
}
