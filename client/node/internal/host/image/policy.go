package image

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

const policyFile = "/etc/containers/policy.json"

// policies returns the text of policy.json as the host has it, and as rpm-ostreed sees it. Fedora CoreOS mounts another file
// over it for that service. A running service keeps its mounts when its unit changes, so the process is asked, not the unit.
func (l *Loader) policies(ctx context.Context) (hosts, daemons string, err error) {
	if _, err := readRPMStatus(ctx); err != nil { // This starts the service.
		return "", "", err
	}
	pid, err := l.units.MainPID(ctx, "rpm-ostreed.service")
	if err != nil {
		return "", "", err
	}
	if pid == 0 {
		return "", "", errors.New("rpm-ostreed.service does not run, so its signature policy cannot be read")
	}
	hosts, unread := disk.ReadText(filepath.Join(l.root, policyFile))
	daemons, err = disk.ReadText(filepath.Join(l.root, "proc", strconv.Itoa(int(pid)), "root", policyFile))
	return hosts, daemons, errors.Join(unread, err)
}

// checkPolicy refuses an image for which the host's policy.json has a rule that rpm-ostreed would not enforce.
func (l *Loader) checkPolicy(ctx context.Context, image string) error {
	if commitName.MatchString(image) {
		return nil
	}
	hosts, daemons, err := l.policies(ctx)
	if err != nil || hosts == daemons || hosts == "" {
		return err
	}
	wanted, err := ruleFor(hosts, image)
	if err != nil {
		return fmt.Errorf("reading %s: %w", policyFile, err)
	}
	enforced, _ := ruleFor(daemons, image) // A policy that cannot be read enforces no rule.
	if !slices.ContainsFunc(wanted, requirement.restricts) || reflect.DeepEqual(wanted, enforced) {
		return nil
	}
	return fmt.Errorf("rpm-ostreed would ignore the rule that %s has for the image, since another file is mounted over it for that service; "+
		"on Fedora CoreOS, first make /etc/systemd/system/rpm-ostreed.service.d/coreos-containers-policy.conf a link to /dev/null, "+
		"and restart the service", policyFile)
}

// requirement is one part of a rule. Beside its type it has the fields of that type, which are only compared.
type requirement map[string]any

func (r requirement) restricts() bool { return r["type"] != "insecureAcceptAnything" }

// ruleFor returns what a policy requires of an image in a registry: the rule of the narrowest scope that the image is in.
func ruleFor(text, image string) ([]requirement, error) {
	var policy struct {
		Default    []requirement                       `json:"default"`
		Transports map[string]map[string][]requirement `json:"transports"`
	}
	if err := json.Unmarshal([]byte(text), &policy); err != nil {
		return nil, err
	}
	for _, scope := range scopesOf(host.WithoutTag(image)) {
		if rule, found := policy.Transports["docker"][scope]; found {
			return rule, nil
		}
	}
	return policy.Default, nil
}

// scopesOf lists them from the narrowest to the widest, as containers-policy.json(5) does.
func scopesOf(image string) []string {
	scopes := []string{image}
	name, _, _ := strings.Cut(image, "@")
	parts := strings.Split(name, "/")
	for end := len(parts); end > 0; end-- {
		scopes = append(scopes, strings.Join(parts[:end], "/"))
	}
	registry, _, _ := strings.Cut(parts[0], ":")
	labels := strings.Split(registry, ".")
	for start := 1; start < len(labels); start++ {
		scopes = append(scopes, "*."+strings.Join(labels[start:], "."))
	}
	return append(scopes, "")
}
