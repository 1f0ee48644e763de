package manifest

import (
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// Metadata is the part of a Kubernetes object's metadata that means something outside a cluster.
type Metadata struct {
	Name        string            `json:"name"`
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
}

type envelope struct {
	APIVersion Skipped `json:"apiVersion"`
	Kind       Skipped `json:"kind"`
	Spec       Skipped `json:"spec"`
	Status     Skipped `json:"status"`
	Metadata   struct {
		Metadata
		ClusterName                Skipped `json:"clusterName"`
		CreationTimestamp          Skipped `json:"creationTimestamp"`
		DeletionGracePeriodSeconds Skipped `json:"deletionGracePeriodSeconds"`
		DeletionTimestamp          Skipped `json:"deletionTimestamp"`
		Finalizers                 Skipped `json:"finalizers"`
		GenerateName               Skipped `json:"generateName"`
		Generation                 Skipped `json:"generation"`
		ManagedFields              Skipped `json:"managedFields"`
		Namespace                  Skipped `json:"namespace"`
		OwnerReferences            Skipped `json:"ownerReferences"`
		ResourceVersion            Skipped `json:"resourceVersion"`
		SelfLink                   Skipped `json:"selfLink"`
		UID                        Skipped `json:"uid"`
	} `json:"metadata"`
}

// Object reads what all Kubernetes objects have in common, but for the name's rules, which depend on the kind. It
// returns false for a document that only poses as an object.
func Object(doc Value) (Metadata, bool) {
	if spec := doc.Get("spec"); !spec.IsSet() {
		spec.Errorf("there is no spec, so this is a patch or a fragment, and it would blank the real object; " +
			"give the whole object")
		return Metadata{}, false
	}
	meta := Decode[envelope](doc).Metadata.Metadata
	for key, label := range doc.Get("metadata", "labels").Fields() {
		CheckLabel(label, key, label.Text())
	}
	return meta, true
}

// CheckLabel reports whether a key and its values follow Kubernetes' rules for labels, and refuses them if not.
func CheckLabel(at Value, key string, values ...string) bool {
	if problems := validation.IsQualifiedName(key); len(problems) > 0 {
		at.Errorf("%s is not a label key: %s", Quote(key), strings.Join(problems, "; "))
		return false
	}
	for _, value := range values {
		if len(validation.IsValidLabelValue(value)) > 0 {
			at.Errorf("%s is not a label value; %s", Quote(value), LabelValueRule)
			return false
		}
	}
	return true
}

// The rules for names and label values, as the end of a message.
const (
	LabelValueRule = `use at most 63 letters, digits, "-", "_" and ".", with a letter or digit at each end`
	NameRule       = `use at most 253 lower-case letters, digits, "-" and ".", with a letter or digit at each end`
)

// IsName reports whether Kubernetes would take a name for an object.
func IsName(name string) bool { return len(validation.IsDNS1123Subdomain(name)) == 0 }
