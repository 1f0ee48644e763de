package butane

import (
	"path"
	"slices"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"

	"github.com/lockstep-fleet/lockstep/renderer/internal/content"
	"github.com/lockstep-fleet/lockstep/renderer/internal/ignition"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

var quadletTypes = []string{".artifact", ".build", ".container", ".image", ".kube", ".network", ".pod", ".volume"}

func (t *translator) quadlets(quadlets []quadlet, v manifest.Value, taken paths) {
	for i, q := range quadlets {
		at := v.Index(i)
		nameAt, extension := at.Get("name").Whole(), path.Ext(q.Name)
		if strings.Contains(q.Name, "/") || !slices.Contains(quadletTypes, extension) {
			nameAt.Errorf("%s is not a quadlet's name; write a plain file name that ends in one of %s",
				manifest.Quote(q.Name), strings.Join(quadletTypes, ", "))
			continue
		}
		name := "/etc/containers/systemd/users/" + q.Name
		if q.Rootful {
			name = "/etc/containers/systemd/" + q.Name
		}
		switch template, instance, _ := strings.Cut(strings.TrimSuffix(q.Name, extension), "@"); {
		case instance == "":
			t.quadletFile(name, q.Contents, q.ContentsLocal, at, taken)
		case q.Contents != nil || q.ContentsLocal != "":
			nameAt.Errorf("an instance is a link to its template, and has no contents; move them to %s, or to a drop-in",
				manifest.Quote(template+"@"+extension))
		case taken.claim(name, ignition.Link, len(t.links.entries), nameAt):
			link := types.Link{Node: types.Node{Path: name}}
			link.Target = new(template + "@" + extension)
			t.links.add(link, nameAt)
		}
		for j, d := range q.Dropins {
			at := at.Get("dropins").Index(j)
			if strings.Contains(d.Name, "/") || path.Ext(d.Name) != ".conf" {
				at.Get("name").Errorf(`%s is not a drop-in name; write a plain file name, such as "10-limits.conf"`, manifest.Quote(d.Name))
			} else if t.input.admitOverhead(len(name), nameAt) {
				t.quadletFile(name+".d/"+d.Name, d.Contents, d.ContentsLocal, at, taken)
			}
		}
	}
}

func (t *translator) quadletFile(name string, contents *string, local string, at manifest.Value, taken paths) {
	nameAt := at.Get("name").Whole()
	data, origin, ok := t.contents(contents, local, at)
	if ok && taken.claim(name, ignition.File, len(t.files.entries), nameAt) {
		file := types.File{Node: types.Node{Path: name}}
		file.Contents.Source, file.Mode = new(content.DataURL(data)), new(0o644)
		t.files.add(file, nameAt.With("contents", origin.Whole()))
	}
}
