package butane

import (
	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"

	"github.com/lockstep-fleet/lockstep/renderer/internal/extras"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// document has the keys of all variants and versions. It is Ignition's schema, with the fields replaced in which Butane
// has more. The tags are in Ignition's spelling, which the SnakeCase view turns into Butane's.
type document struct {
	Variant         manifest.Skipped      `json:"variant"`
	Version         manifest.Skipped      `json:"version"`
	Name            string                `json:"name"`
	Pools           []string              `json:"pools"`
	OnChange        extras.OnChange       `json:"onChange"`
	Packages        []extras.Package      `json:"packages"`
	Values          extras.Values         `json:"values"`
	NodeValues      extras.NodeValues     `json:"nodeValues"`
	Ignition        ignitionSection       `json:"ignition"`
	KernelArguments types.KernelArguments `json:"kernelArguments"`
	Storage         storage               `json:"storage"`
	Systemd         struct {
		Units    []unit    `json:"units"`
		Quadlets []quadlet `json:"quadlets"`
	} `json:"systemd"`
	Passwd struct {
		Users  []user              `json:"users"`
		Groups []types.PasswdGroup `json:"groups"`
	} `json:"passwd"`
	BootDevice bootDevice `json:"bootDevice"`
	Grub       struct {
		Users []grubUser `json:"users"`
	} `json:"grub"`
	Metadata  Metadata  `json:"metadata"`
	OpenShift OpenShift `json:"openshift"`
}

// Metadata is the name and labels that the openshift variant gives its MachineConfig.
type Metadata struct {
	Name   string            `json:"name"`
	Labels map[string]string `json:"labels"`
}

// OpenShift is the fields that the openshift variant sets in its MachineConfig's spec.
type OpenShift struct {
	KernelArguments []string `json:"kernelArguments"`
	Extensions      []string `json:"extensions"`
	FIPS            bool     `json:"fips"`
	KernelType      string   `json:"kernelType"`
}

type ignitionSection struct {
	Config struct {
		Merge   []resource `json:"merge"`
		Replace resource   `json:"replace"`
	} `json:"config"`
	Proxy    types.Proxy `json:"proxy"`
	Security struct {
		TLS struct {
			CertificateAuthorities []resource `json:"certificateAuthorities"`
		} `json:"tls"`
	} `json:"security"`
	Timeouts types.Timeouts `json:"timeouts"`
}

type resource struct {
	types.Resource
	Inline *manifest.Bytes `json:"inline"`
	Local  *string         `json:"local"`
}

type storage struct {
	Files       []file       `json:"files"`
	Directories []directory  `json:"directories"`
	Links       []link       `json:"links"`
	Trees       []tree       `json:"trees"`
	Disks       []types.Disk `json:"disks"`
	Raid        []types.Raid `json:"raid"`
	Luks        []luks       `json:"luks"`
	Filesystems []filesystem `json:"filesystems"`
}

type file struct {
	types.File
	pathKeys
	Template bool           `json:"template"`
	Contents fileResource   `json:"contents"`
	Append   []fileResource `json:"append"`
}

type directory struct {
	types.Directory
	pathKeys
}

type link struct {
	types.Link
	pathKeys
}

type tree struct {
	extras.Keys
	Local    string          `json:"local"`
	Path     string          `json:"path"`
	FileMode *int            `json:"fileMode"`
	DirMode  *int            `json:"dirMode"`
	User     types.NodeUser  `json:"user"`
	Group    types.NodeGroup `json:"group"`
}

type luks struct {
	types.Luks
	KeyFile resource `json:"keyFile"`
}

type filesystem struct {
	types.Filesystem
	WithMountUnit bool `json:"withMountUnit"`
}

type unit struct {
	types.Unit
	extras.Keys
	Template      bool     `json:"template"`
	ContentsLocal string   `json:"contentsLocal"`
	Dropins       []dropin `json:"dropins"`
}

type dropin struct {
	types.Dropin
	extras.Keys
	Template      bool   `json:"template"`
	ContentsLocal string `json:"contentsLocal"`
}

type quadlet struct {
	Name          string   `json:"name"`
	Rootful       bool     `json:"rootful"`
	Contents      *string  `json:"contents"`
	ContentsLocal string   `json:"contentsLocal"`
	Dropins       []dropin `json:"dropins"`
}

type user struct {
	types.PasswdUser
	SSHAuthorizedKeysLocal []string `json:"sshAuthorizedKeysLocal"`
	SSHKeysExclusive       *bool    `json:"sshKeysExclusive"`
}

type bootDevice struct {
	Layout string `json:"layout"`
	Luks   struct {
		Tang      []types.Tang `json:"tang"`
		Tpm2      *bool        `json:"tpm2"`
		Threshold *int         `json:"threshold"`
		Discard   *bool        `json:"discard"`
		Device    string       `json:"device"`
		Cex       types.Cex    `json:"cex"`
	} `json:"luks"`
	Mirror struct {
		Devices []string `json:"devices"`
	} `json:"mirror"`
}

type grubUser struct {
	Name         string `json:"name"`
	PasswordHash string `json:"passwordHash"`
}
