package machineconfig

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"

	"github.com/lockstep-fleet/lockstep/internal/canonical"
	"github.com/lockstep-fleet/lockstep/internal/placement"
	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer/internal/dropin"
	"github.com/lockstep-fleet/lockstep/renderer/internal/ignition"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
	"github.com/lockstep-fleet/lockstep/renderer/internal/pool"
)

const (
	kindKubelet          = "KubeletConfig"
	kindContainerRuntime = "ContainerRuntimeConfig"
	poolSelectorKey      = "machineConfigPoolSelector"
)

// Generated is what a config remembers of the KubeletConfig or ContainerRuntimeConfig that it was made from.
type Generated struct {
	Kind string `json:"kind"`
	// PoolSelector is in Kubernetes' syntax. If it is empty, it matches no pool.
	PoolSelector string `json:"poolSelector"`
	// Spec is the rest of the object's spec, in JSON.
	Spec string `json:"spec"`
}

// ReadKubelet returns the config in a KubeletConfig.
func (r *Reader) ReadKubelet(doc manifest.Value) (Config, bool) {
	return r.generate(doc, kindKubelet, dropin.Kubelet)
}

// ReadContainerRuntime returns the config in a ContainerRuntimeConfig.
func (r *Reader) ReadContainerRuntime(doc manifest.Value) (Config, bool) {
	return r.generate(doc, kindContainerRuntime, dropin.ContainerRuntime)
}

// generate keeps none of the object's labels: as in MCO, no pool selects by them.
func (r *Reader) generate(doc manifest.Value, kind string, translate func(manifest.Value) dropin.Translation) (Config, bool) {
	meta, ok := manifest.Object(doc)
	if !ok {
		return Config{}, false
	}
	name, selector := r.name(meta.Name, doc.Get("metadata", "name")), doc.Get("spec", poolSelectorKey)
	translation := translate(doc.Get("spec"))
	c := Config{
		Name:      strings.ToLower(kind) + "/" + name,
		Release:   cmp.Or(meta.Annotations[releaseAnnotation], meta.Annotations[mcoReleaseAnnotation]),
		Generated: Generated{Kind: kind, PoolSelector: r.poolSelector(selector), Spec: translation.Spec},
		File:      doc.Position().File,
		Placed:    selector.Position(),
		Positions: map[ignition.Entry]manifest.Position{},
	}
	c.Spec.Ignition.Ignition.Version = ignition.Version
	for _, file := range translation.Files {
		if err := r.Store.Charge(len(file.Text)); err != nil {
			file.From.Errorf("%v", err)
			continue
		}
		c.Positions[ignition.Entry{Kind: ignition.File, Name: file.Path}] = file.From.Position()
		c.Spec.Ignition.Storage.Files = append(c.Spec.Ignition.Storage.Files, types.File{
			Node:          types.Node{Path: file.Path},
			FileEmbedded1: types.FileEmbedded1{Mode: new(0o644), Contents: types.Resource{Source: new(r.Store.Put([]byte(file.Text)))}},
		})
	}
	ignition.Sort(&c.Spec.Ignition)
	return c, name != ""
}

func (r *Reader) poolSelector(at manifest.Value) string {
	switch {
	case at.IsSet():
		return pool.ReadSelector(at)
	case r.Role != "":
		return placement.PoolLabelPrefix + r.Role + "="
	}
	at.Warnf(`there is no selector, so the object is for no pool; pass --pool, or write matchLabels: {%sPOOL: ""}`,
		placement.PoolLabelPrefix)
	return ""
}

// IsGenerated reports whether the config was made from a KubeletConfig or a ContainerRuntimeConfig.
func (c *Config) IsGenerated() bool { return c.Generated.Kind != "" }

// MergesAs returns the role and the name that decide the config's place in a merge.
func (c *Config) MergesAs() (role, name string) {
	if !c.IsGenerated() {
		return cmp.Or(c.Role, placement.LastRole(placement.Roles(c.Labels))), c.Name
	}
	// Where no pool has selected the config, what is for the workers still yields to what is for other pools.
	if role = c.Role; role == "" && placement.Matches(c.Generated.PoolSelector, &lockstepv1.PoolSpec{Name: placement.Worker}) {
		role = placement.Worker
	}
	return role, placement.MergeName(role) + strings.TrimSuffix(strings.ToLower(c.Generated.Kind), "config")
}

// generatedDocument prints the object that the config was made from, in normal form.
func (c Config) generatedDocument(meta manifest.Metadata) ([]byte, error) {
	_, meta.Name, _ = strings.Cut(c.Name, "/")
	selector, err := pool.SelectorJSON(c.Generated.PoolSelector)
	if err != nil {
		return nil, err
	}
	flat := `{"apiVersion":"` + APIVersion + `","kind":` + string(canonical.JSON(c.Generated.Kind)) +
		`,"metadata":` + string(canonical.JSON(meta)) +
		`,"spec":{"` + poolSelectorKey + `":` + string(selector) + "," + strings.TrimPrefix(c.Generated.Spec, "{") + "}\n"
	var out bytes.Buffer
	if json.Indent(&out, []byte(flat), "", "  ") != nil {
		return nil, errors.New("the stored config is damaged")
	}
	return out.Bytes(), nil
}
