package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
)

// cordonMark is the annotation on a node that Lockstep cordoned.
const cordonMark = "lockstep/cordoned"

// Undrain lifts a cordon that Lockstep set, once the node is Ready in the given boot, if one is given.
// It returns what it still waits for.
func (c *Cluster) Undrain(ctx context.Context, name, bootID string) (waiting string, err error) {
	return c.inTurn(ctx, func() (string, error) { return c.undrain(ctx, name, bootID) })
}

func (c *Cluster) undrain(ctx context.Context, name, bootID string) (waiting string, err error) {
	err = c.edit(ctx, name, func(node *corev1.Node) error {
		// Kubernetes takes most of a minute to notice a reboot, so Ready may still be the word of the boot before.
		switch seen := node.Status.NodeInfo.BootID; {
		case node.Annotations[cordonMark] == "":
			return c.annotate(ctx, node, drainMark, "")
		case node.Spec.Unschedulable && !ready(node):
			waiting = "the Kubernetes node is not Ready"
		case node.Spec.Unschedulable && seen != "" && bootID != "" && !strings.EqualFold(seen, bootID):
			waiting = "the kubelet has not reported since the reboot"
		default:
			return c.cordon(ctx, node, false)
		}
		return nil
	})
	if err != nil && !apierrors.IsNotFound(err) {
		return "", fmt.Errorf("uncordoning: %w", err)
	}
	return waiting, nil
}

// edit reads a node and acts on it, again if someone else wrote it in between.
func (c *Cluster) edit(ctx context.Context, name string, act func(*corev1.Node) error) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := c.client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return act(node)
	})
}

// nodePatch is a merge patch. A nil annotation is removed.
type nodePatch struct {
	Metadata struct {
		ResourceVersion string             `json:"resourceVersion"`
		Annotations     map[string]*string `json:"annotations"`
	} `json:"metadata"`
	Spec struct {
		Unschedulable *bool `json:"unschedulable,omitempty"`
	} `json:"spec"`
}

// cordon sets or lifts the cordon along with its mark, and drops the list of pods of any earlier drain.
func (c *Cluster) cordon(ctx context.Context, node *corev1.Node, on bool) error {
	var patch nodePatch
	patch.Spec.Unschedulable = &on
	patch.Metadata.Annotations = map[string]*string{cordonMark: nil, drainMark: nil}
	if on {
		patch.Metadata.Annotations[cordonMark] = new("true")
	}
	return c.patch(ctx, node, "lockstep", patch)
}

// annotate sets an annotation, or removes it if the value is empty. It writes under a name of its own, so that
// cordonStamp stays as it is.
func (c *Cluster) annotate(ctx context.Context, node *corev1.Node, key, value string) error {
	if node.Annotations[key] == value {
		return nil
	}
	var patch nodePatch
	patch.Metadata.Annotations = map[string]*string{key: nil}
	if value != "" {
		patch.Metadata.Annotations[key] = &value
	}
	return c.patch(ctx, node, "lockstep-drain", patch)
}

// patch writes a node, provided that it is as it was read, and updates the caller's copy.
func (c *Cluster) patch(ctx context.Context, node *corev1.Node, manager string, patch nodePatch) error {
	patch.Metadata.ResourceVersion = node.ResourceVersion
	data, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	options := metav1.PatchOptions{FieldManager: manager}
	patched, err := c.client.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, data, options)
	if err == nil {
		*node = *patched
	}
	return err
}

// cordonStamp tells one cordon of a node from the next, by the API server's record of who set the field and when.
func cordonStamp(node *corev1.Node) string {
	for _, entry := range node.ManagedFields {
		if entry.Time != nil && entry.FieldsV1 != nil &&
			bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:unschedulable"`)) {
			return fmt.Sprint(entry.Manager, " ", entry.Time.Unix())
		}
	}
	return ""
}
