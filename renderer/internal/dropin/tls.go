package dropin

import (
	"cmp"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// A suite is a cipher suite that the kubelet has. Profiles name it as OpenSSL does, and the kubelet as IANA does.
type suite struct{ openSSL, iana string }

// The suites of Mozilla's server profiles, on which OpenShift's are based, less those that the kubelet lacks.
var (
	intermediateSuites = []suite{
		{"ECDHE-ECDSA-AES128-GCM-SHA256", "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"},
		{"ECDHE-RSA-AES128-GCM-SHA256", "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"},
		{"ECDHE-ECDSA-AES256-GCM-SHA384", "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"},
		{"ECDHE-RSA-AES256-GCM-SHA384", "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384"},
		{"ECDHE-ECDSA-CHACHA20-POLY1305", "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256"},
		{"ECDHE-RSA-CHACHA20-POLY1305", "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256"},
	}
	oldSuites = slices.Concat(intermediateSuites, []suite{
		{"ECDHE-ECDSA-AES128-SHA256", "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256"},
		{"ECDHE-RSA-AES128-SHA256", "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256"},
		{"ECDHE-ECDSA-AES128-SHA", "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA"},
		{"ECDHE-RSA-AES128-SHA", "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA"},
		{"ECDHE-ECDSA-AES256-SHA", "TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA"},
		{"ECDHE-RSA-AES256-SHA", "TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA"},
		{"AES128-GCM-SHA256", "TLS_RSA_WITH_AES_128_GCM_SHA256"},
		{"AES256-GCM-SHA384", "TLS_RSA_WITH_AES_256_GCM_SHA384"},
		{"AES128-SHA256", "TLS_RSA_WITH_AES_128_CBC_SHA256"},
		{"AES128-SHA", "TLS_RSA_WITH_AES_128_CBC_SHA"},
		{"AES256-SHA", "TLS_RSA_WITH_AES_256_CBC_SHA"},
		{"DES-CBC3-SHA", "TLS_RSA_WITH_3DES_EDE_CBC_SHA"},
	})
	allSuites = slices.Concat(oldSuites, []suite{
		{"TLS_AES_128_GCM_SHA256", "TLS_AES_128_GCM_SHA256"},
		{"TLS_AES_256_GCM_SHA384", "TLS_AES_256_GCM_SHA384"},
		{"TLS_CHACHA20_POLY1305_SHA256", "TLS_CHACHA20_POLY1305_SHA256"},
	})
	tlsVersions = []string{"VersionTLS10", "VersionTLS11", "VersionTLS12", "VersionTLS13"}
)

type tlsProfile struct {
	Type         string           `json:"type"`
	Old          manifest.Skipped `json:"old"`
	Intermediate manifest.Skipped `json:"intermediate"`
	Modern       manifest.Skipped `json:"modern"`
	Custom       struct {
		Ciphers    []string `json:"ciphers"`
		MinVersion string   `json:"minTLSVersion"`
	} `json:"custom"`
}

// addTLSProfile sets the keys that a profile stands for. As in MCO, those of kubeletConfig win.
func addTLSProfile(config table, v manifest.Value) {
	version, suites := readTLSProfile(v)
	add := func(key string, value setting) {
		if own := config[key]; own == nil {
			config[key] = value
		} else if own.json() != value.json() {
			v.Warnf("kubeletConfig.%s overrides that part of the profile; keep one of the two", key)
		}
	}
	if version != "" {
		add("tlsMinVersion", text(version))
	}
	var names list
	for _, s := range suites {
		names = append(names, text(s.iana))
	}
	if len(names) > 0 {
		add("tlsCipherSuites", names)
	}
}

func readTLSProfile(v manifest.Value) (version string, suites []suite) {
	profile := manifest.Decode[tlsProfile](v)
	var implied string
	for _, name := range []string{"Old", "Intermediate", "Modern", "Custom"} {
		switch at := v.Get(strings.ToLower(name)); {
		case !at.IsSet():
		case name == cmp.Or(profile.Type, implied, name):
			implied = name
		default:
			at.Warnf("ignored, as the profile is of another type; write type: %s, or remove this", name)
		}
	}
	switch cmp.Or(profile.Type, implied) {
	case "":
	case "Old":
		return "VersionTLS10", oldSuites
	case "Intermediate":
		return "VersionTLS12", intermediateSuites
	case "Modern":
		// The suites of TLS 1.3 cannot be chosen.
		return "VersionTLS13", nil
	case "Custom":
		return customProfile(profile, v.Get("custom"))
	default:
		v.Get("type").Errorf("this is not a profile; write Old, Intermediate, Modern or Custom")
	}
	return "", nil
}

func customProfile(profile tlsProfile, v manifest.Value) (version string, suites []suite) {
	if v.IsEmpty() {
		v.Warnf("the custom profile is empty, so the kubelet keeps its TLS settings; write ciphers and minTLSVersion")
	}
	if version = profile.Custom.MinVersion; version != "" && !slices.Contains(tlsVersions, version) {
		v.Get("minTLSVersion").Errorf("this is not a TLS version; write one of %s", strings.Join(tlsVersions, ", "))
	}
	for i, name := range profile.Custom.Ciphers {
		if j := slices.IndexFunc(allSuites, func(s suite) bool { return s.openSSL == name || s.iana == name }); j >= 0 {
			suites = append(suites, allSuites[j])
		} else {
			v.Get("ciphers").Index(i).Warnf("ignored, as the kubelet has no cipher %s; remove it", manifest.Quote(name))
		}
	}
	if len(suites) == 0 && len(profile.Custom.Ciphers) > 0 {
		v.Get("ciphers").Warnf("no cipher is left, so the kubelet keeps the ones that it has; add one such as %s", allSuites[1].openSSL)
	}
	return version, suites
}
