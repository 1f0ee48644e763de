package image

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

const (
	policyFile    = "/etc/containers/policy.json"
	registriesDir = "/etc/containers/registries.d"
)

// checkSignatures refuses an OS that the policy would refuse once the update's files are in place. The tool that pulls cannot
// be left to do that: it reads the files from before the update, and on Fedora CoreOS it reads another policy altogether.
func (l *Loader) checkSignatures(ctx context.Context, s host.System) error {
	policy, err := s.Files.Read(ctx, policyFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	booted, err := l.Booted(ctx)
	if err != nil {
		return err
	}
	var images []string
	if !host.SameImage(booted.Image, s.OS.Image) && !commitName.MatchString(s.OS.Image) {
		images = append(images, s.OS.Image)
	}
	if needsExtensionsImage(*s.OS) {
		images = append(images, s.OS.ExtensionsImage)
	}
	for _, image := range images {
		rule, err := ruleFor(policy, image)
		if err != nil {
			return fmt.Errorf("reading %s: %w", policyFile, err)
		}
		if len(rule) > 0 && !slices.ContainsFunc(rule, requirement.restricts) {
			continue
		}
		if err := l.checkRule(ctx, s.Files, rule, host.WithoutTag(image)); err != nil {
			return fmt.Errorf("checking %s against %s as this update leaves it: %w", image, policyFile, err)
		}
	}
	return nil
}

// checkRule gives skopeo a policy with just one rule, and copies of the files that the rule depends on.
func (l *Loader) checkRule(ctx context.Context, files host.PlannedFiles, rule []requirement, image string) error {
	c := copies{files, filepath.Join(l.root, "run/lockstep-signatures")}
	if err := errors.Join(os.RemoveAll(c.dir), os.MkdirAll(c.dir+registriesDir, 0o700)); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(c.dir) }()
	names, err := files.List(ctx, registriesDir)
	if err != nil {
		return err
	}
	for _, name := range names {
		if _, err := c.add(ctx, path.Join(registriesDir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	for _, r := range rule {
		if err := c.redirect(ctx, r); err != nil {
			return err
		}
	}
	policy, err := json.Marshal(map[string][]requirement{"default": rule})
	if err := errors.Join(err, os.WriteFile(c.dir+policyFile, policy, 0o600)); err != nil {
		return err
	}
	return openImage(ctx, image, append(ostreeCredentials(l.root), "--policy="+c.dir+policyFile, "--registries.d="+c.dir+registriesDir))
}

// copies is a directory that stands for the root, and holds some of the planned files.
type copies struct {
	files host.PlannedFiles
	dir   string
}

// add returns the path of the copy.
func (c copies) add(ctx context.Context, name string) (string, error) {
	data, err := c.files.Read(ctx, name)
	if err != nil {
		return "", err
	}
	to := c.dir + path.Join("/", name)
	return to, errors.Join(os.MkdirAll(filepath.Dir(to), 0o700), os.WriteFile(to, data, 0o600))
}

// redirect makes a requirement name copies. Each of its fields that names files ends in Path or Paths, as keyPath does.
func (c copies) redirect(ctx context.Context, fields map[string]any) (err error) {
	for key, value := range fields {
		switch value := value.(type) {
		case map[string]any:
			err = c.redirect(ctx, value)
		case string:
			if strings.HasSuffix(key, "Path") {
				fields[key], err = c.add(ctx, value)
			}
		case []any:
			for i := 0; i < len(value) && err == nil && strings.HasSuffix(key, "Paths"); i++ {
				value[i], err = c.add(ctx, fmt.Sprint(value[i]))
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// requirement is one part of a rule. Beside its type it has the fields of that type.
type requirement map[string]any

func (r requirement) restricts() bool { return r["type"] != "insecureAcceptAnything" }

// ruleFor returns what a policy requires of an image in a registry: the rule of the narrowest scope that the image is in.
func ruleFor(text []byte, image string) ([]requirement, error) {
	var policy struct {
		Default    []requirement                       `json:"default"`
		Transports map[string]map[string][]requirement `json:"transports"`
	}
	if err := json.Unmarshal(text, &policy); err != nil {
		return nil, err
	}
	for _, scope := range scopesOf(host.WithoutTag(image)) {
		if rule, found := policy.Transports["docker"][scope]; found {
			return rule, nil
		}
	}
	return policy.Default, nil
}

// scopesOf lists them from the narrowest to the widest, as containers-policy.json(5) does. They have an image's full name.
func scopesOf(image string) []string {
	switch first, rest, _ := strings.Cut(image, "/"); {
	case first == "index.docker.io":
		return scopesOf("docker.io/" + rest)
	case first == "docker.io" && !strings.Contains(rest, "/"):
		return scopesOf("docker.io/library/" + rest)
	case !strings.ContainsAny(first, ".:") && first != "localhost":
		return scopesOf("docker.io/" + image)
	}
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
